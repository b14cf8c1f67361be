"""A run as one zip file, to hand to someone else."""

import shutil
import tempfile
import zipfile
import zlib
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO

from kvlab import KvlabError
from kvlab_experiments.results.folder import RunFolder

FILES = (
    *("run.json", "status.json", "summary.json", "hardware.json", "answers.json"),
    *("requests.csv", "steps.csv", "events.jsonl", "workload.jsonl"),
)
MAX_UNPACKED_BYTES = 8 * 2**30


def pack(folder: RunFolder, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in FILES:
            if (folder.path / name).exists():
                archive.write(folder.path / name, f"{folder.run_id}/{name}")


def unpack(file: IO[bytes], results: Path) -> RunFolder:
    """Add an archive's run to a results folder, whole or not at all. No path in it is ever followed."""
    try:
        results.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(file) as archive, tempfile.TemporaryDirectory(dir=results) as scratch:
            run_id, members = _contents(archive)
            (draft := Path(scratch, "run")).mkdir()
            for name, member in members.items():
                with archive.open(member) as source, (draft / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
            _check(RunFolder(draft))
            names = (run_id if copy == 1 else f"{run_id[:90]} ({copy})" for copy in count(1))
            folder = next(
                f for f in (RunFolder.named(results, name) for name in names) if not f.path.exists()
            )
            draft.rename(folder.path)
            return folder
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise KvlabError(f"This is not a whole, unencrypted zip file: {error}.") from error
    except OSError as error:
        raise KvlabError(f"The run cannot be added to {results}: {error.strerror}.") from error


def _contents(archive: zipfile.ZipFile) -> tuple[str, dict[str, zipfile.ZipInfo]]:
    """A run folder that someone zipped by hand does as well as one from `pack`."""
    paths = {PurePosixPath(member.filename.replace("\\", "/")): member for member in archive.infolist()}
    homes = [path.parent for path in paths if path.name == "run.json"]
    if len(homes) != 1:
        raise KvlabError(f"An archive must hold one run, with its run.json, but this one holds {len(homes)}.")
    members = {name: paths[homes[0] / name] for name in FILES if homes[0] / name in paths}
    if (size := sum(member.file_size for member in members.values())) > MAX_UNPACKED_BYTES:
        raise KvlabError(f"The run takes {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES // 2**30} GiB.")
    return homes[0].name or "uploaded", members


def _check(draft: RunFolder) -> None:
    if not draft.status_file.exists():
        raise KvlabError("The archive has no status.json.")
    draft.settings()
    draft.write_status(draft.status())  # a run that was live on another machine is not live here
