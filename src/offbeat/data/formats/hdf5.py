"""Reading from HDF5 files, for the formats that use them."""

from collections.abc import Callable
from pathlib import Path

import h5py

from offbeat.base.errors import InputError
from offbeat.data import limits
from offbeat.data.trees import Tree

TUPLE_PREFIX = "_index_"


def open_file(path: Path) -> h5py.File:
    # No lock, so that read-only and network folders work.
    return h5py.File(path, "r", locking=False)


def child(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    """A member of the group, as long as it is stored in this same file."""
    if group.get(name, getlink=True) is None:
        raise InputError(f"{group.name} has no {name}. Export the data again, whole.")
    if isinstance(group.get(name, getlink=True), h5py.HardLink):
        node = group[name]
        if isinstance(node, h5py.Group) or not (node.is_virtual or node.external):
            return node
    raise InputError(f"{name} is a link, and offbeat follows none. Store the array itself.")


def read_tree(group: h5py.Group, name: str, depth: int = 0) -> Tree:
    """A dataset as an array; a group as a dict, or a tuple where Minari numbered its members."""
    node = child(group, name)
    if isinstance(node, h5py.Dataset):
        limits.check_array(node.name[1:], node.shape or (), node.dtype, node.file.id.get_filesize())
        return node[()]
    limits.check_depth(name, depth + 1)
    return dict_or_tuple(list(node), lambda key: read_tree(node, key, depth + 1))


def dict_or_tuple(keys: list[str], read: Callable[[str], Tree]) -> Tree:
    if keys and all(key.startswith(TUPLE_PREFIX) for key in keys):
        return tuple(read(f"{TUPLE_PREFIX}{i}") for i in range(len(keys)))
    return {key: read(key) for key in keys}
