"""Write a command's results safely. docs/record.md describes what each leaves on disk."""
