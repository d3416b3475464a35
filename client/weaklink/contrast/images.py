"""Choose the images of the two classes from an audit's record. No model is run."""

import numpy as np
import pyarrow as pa

from weaklink.audit.confusion.pairs import FEWEST_TO_CONTRAST
from weaklink.audit.record import AuditRecord
from weaklink.data.images.hashes import distinct_rows
from weaklink.data.split import balanced_order
from weaklink.errors import InputError
from weaklink.wording import counted


def images_of_pair(record: AuditRecord, pair: tuple[int, int], most: int, seed: int) -> pa.Table:
    """Sample up to this many of the record's cases of each class. Raises InputError on too few."""
    if pair[0] == pair[1]:
        raise InputError("Those are the same class. Give two classes.")
    # Copies of one image would count as independent evidence.
    cases = record.cases.take(distinct_rows(record.cases["hash"].to_pylist()))
    labels = cases["label"].to_numpy()
    chosen = []
    for index in pair:
        rows = np.flatnonzero(labels == index)
        if len(rows) < FEWEST_TO_CONTRAST:
            raise InputError(
                f"The audit has {counted(len(rows), 'image')} of {record.summary.classes[index]!r}, and "
                f"a contrast needs {FEWEST_TO_CONTRAST} different ones of each class. Audit more images."
            )
        chosen.append(balanced_order(labels, rows, seed)[:most])
    return cases.take(np.sort(np.concatenate(chosen)))
