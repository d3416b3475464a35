"""What an audit leaves on disk. docs/record.md describes the format."""
