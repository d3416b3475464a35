"""The steps of the concept methods, which join the data, the service and the record."""
