"""The report and the exports of an audit. They read its record and nothing else."""
