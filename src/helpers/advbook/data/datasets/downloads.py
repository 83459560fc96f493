"""Downloads that are verified before they are used."""

from pathlib import Path

from advbook.core.errors import InputError, StorageError
from advbook.core.storage.cache import cache_folder, cached


def download(url: str, name: str, sha256: str) -> Path:
    """Fetch `url` into the cache, once, as a file that ends in `name`. A truncated or corrupt download is not kept."""
    import pooch  # on import it warns in a notebook that has no widgets

    pooch.get_logger().setLevel("WARNING")
    path = cache_folder("downloads") / f"{sha256[:16]}-{name}"
    try:
        return cached(
            path, lambda draft: pooch.retrieve(url, sha256, draft.name, draft.parent, progressbar=True)
        )
    except StorageError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {url}: {error}\nTry again, or give data_dir a local copy of the data."
        ) from error
