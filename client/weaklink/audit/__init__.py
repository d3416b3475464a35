"""The steps of an audit, which join the data, the service and the record."""
