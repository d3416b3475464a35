"""A class may be named as the user's own folders name it."""

import pytest

import weaklink
from weaklink.data.labels.class_names import imagenet_names
from weaklink.data.labels.lookup import class_index


@pytest.mark.parametrize(("count", "beagle"), [(1000, 162), (1001, 163)])
def test_a_wordnet_id_names_its_class_only_in_imagenets_order(count, beagle):
    names = [name.shown for name in imagenet_names(count)]
    assert class_index(names, "n02088364") == class_index(names, "Beagle") == beagle
    with pytest.raises(weaklink.InputError, match="no class"):
        class_index([f"plant {index}" for index in range(count)], "n02088364")
