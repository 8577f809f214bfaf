"""Installing a station as a systemd service: its account, its options, and a unit that fits them and this machine."""

from __future__ import annotations

import grp
import ipaddress
import json
import logging
import os
import pwd
import re
import shlex
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jinja2

import hullwatch
from hullwatch.backends.selfcheck import check_bundle
from hullwatch.bundle import load_bundle
from hullwatch.engines import cache, jetson
from hullwatch.engines.device import device_class
from hullwatch.engines.gpu import find_gpu, gpu_is_fitted
from hullwatch.engines.library import library_for
from hullwatch.errors import HullwatchError, InputError, OutputError, UnavailableError
from hullwatch.files import atomic_path, cache_folder
from hullwatch.outputs.send import parse_destinations
from hullwatch.station.config import StationConfig

log = logging.getLogger(__name__)

SYSTEM_ROOT = Path("/")
ACCOUNT = "hullwatch"
CONFIG, UNIT = Path("/etc/hullwatch/station.toml"), Path("/etc/systemd/system/hullwatch.service")
SYSUSERS, STATE, CACHE = (
    Path("/etc/sysusers.d/hullwatch.conf"),
    Path("/var/lib/hullwatch"),
    Path("/var/cache/hullwatch"),
)
DEFAULTS = {"inbox": str(STATE / "inbox"), "output": str(STATE / "results")}
GPU_GROUPS = ("video", "render")
INHERITED = ("CUDA_VISIBLE_DEVICES", "HULLWATCH_THREADS")
HIDDEN = tuple(map(Path, ("/home", "/root", "/run/user", "/tmp", "/var/tmp")))  # by ProtectHome= and PrivateTmp=
_HEADER = (
    "# Options of `hullwatch watch`, by their long names. After a change, run `hullwatch service install` again.\n"
)


def under(root: Path | None, path: Path) -> Path:
    return (root or SYSTEM_ROOT) / os.path.normpath(path).lstrip("/")


def installed_user(root: Path | None) -> str:
    """The account of the unit that is there, so that installing again does not change it."""
    unit = under(root, UNIT)
    found = unit.exists() and re.search(r"^User=(\S+)$", unit.read_text(), re.MULTILINE)
    return found[1] if found else ACCOUNT


def install(
    config: StationConfig, options: Mapping[str, Any] | None, root: Path | None, user: str = ACCOUNT
) -> list[list[str]]:
    """Write the service's files below `root`, and return the commands that start it. With no root, run them too.

    `options` replace the configuration file, and `plan` is what they give. With None the file stays as it is.
    """
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", user, re.ASCII):
        raise InputError(f"--user is the name of an account, not {user!r}")
    parse_destinations(config.send, config.udp)
    if config.once:
        raise InputError("--once would end the service, which systemd would then start again; leave it out")
    if root is None:
        _check_system(config, user)
    gpu = _check_gpu(config)
    access = _access(config)
    files = {UNIT: _unit(config, access, user, gpu)}
    if user == ACCOUNT:
        files[SYSUSERS] = f'u {ACCOUNT} - "hullwatch station" {STATE}\n'
    if options is not None:
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}\n" for key, value in options.items())
        files[CONFIG] = _HEADER + "".join(lines)
    for refusal in _refusals(access, root, user):
        if root is None:
            raise InputError(refusal)
        log.warning("%s", refusal)
    settings = files[CONFIG] if CONFIG in files else under(root, CONFIG).read_text(encoding="utf-8")
    secret = bool(config.live) or "@" in settings  # a stream's path may hold its password
    for path, text in files.items():
        _write(under(root, path), text, 0o600 if secret and path == CONFIG else 0o644)
    if secret:
        under(root, CONFIG).chmod(0o600)  # also where the password was added by hand
    made = [folder for folder in dict.fromkeys((config.inbox, config.outdir)) if not under(root, folder).exists()]
    for folder in made:
        _make_folder(under(root, folder))
        under(root, folder).chmod(0o775)
    made += _copy_engines(root) + [CONFIG] * secret
    commands = [["systemd-sysusers", str(SYSUSERS)]] if user == ACCOUNT else []
    commands += [["chown", "-R", f"{user}:", *map(os.path.normpath, made)]] if made else []
    commands += [
        ["systemctl", "daemon-reload"],
        ["systemctl", "enable", UNIT.name],
        ["systemctl", "restart", UNIT.name],
    ]
    for command in commands if root is None else ():
        if (done := subprocess.run(command, capture_output=True, text=True, errors="replace")).returncode:
            raise OutputError(f"the files were written, but `{shlex.join(command)}` failed: {done.stderr.strip()}")
    return commands


def _check_system(config: StationConfig, user: str) -> None:
    if not under(None, Path("/run/systemd/system")).is_dir():
        raise UnavailableError("systemd is not running here; --root FOLDER writes the files for another machine")
    if not os.access(under(None, UNIT.parent), os.W_OK):
        raise OutputError(
            f"only root can install a service; run it as sudo {sys.executable} -m hullwatch service install"
        )
    if user != ACCOUNT and _account(user) is None:
        raise InputError(f"--user names {user}, but there is no such account")
    if (bundle := load_bundle(config.options.model)).graphs:
        check_bundle(bundle, config.options.precision)


def _check_gpu(config: StationConfig) -> bool:
    """Whether the station will use a GPU. One that this environment cannot use would leave it on the CPU unnoticed."""
    required = config.options.backend == "tensorrt" or config.options.engine is not None
    if required or (config.options.backend == "auto" and gpu_is_fitted()):
        try:
            device_class(gpu := find_gpu())
            library_for(gpu)
        except HullwatchError as error:
            raise UnavailableError(
                f"the service could not use the GPU: {error}. To run it on the CPU, give --backend onnxruntime"
            ) from error
        return True
    return config.options.backend == "torch" and gpu_is_fitted()


def _python_path() -> list[str]:
    """The folders that this process imports from, and that the service's Python would not find by itself."""
    given = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    return [entry for entry in sys.path if entry in given or entry == site.USER_SITE]


def _library_path() -> list[str]:
    """Only folders that exist, because importing OpenCV adds one that does not."""
    return [os.path.abspath(p) for p in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if os.path.isdir(p)]


def _access(config: StationConfig) -> dict[Path, bool]:
    """Each folder that the service needs, and whether it writes there.

    A file or a model is reached through its parent, so that a rotated log or a replaced model is seen too.
    """
    model = [Path(config.options.model)] if os.path.isabs(config.options.model or "") and config.options.model else []
    files = [*model, *config.options.files, *(file for one in parse_destinations(config.send) for file in one.files)]
    named = [path if path.parent in (*HIDDEN, Path("/")) else path.parent for path in files]
    code = (sys.prefix, sys.base_prefix, os.path.dirname(hullwatch.__file__), *_python_path(), *_library_path())
    wanted = dict.fromkeys((*map(Path, code), *named, *(path.resolve() for path in model)), False)
    wanted |= {config.inbox: config.keep_days is not None} | {config.outdir: True}
    return {
        place: writes for path, writes in wanted.items() for place in (Path(os.path.normpath(path)), path.resolve())
    }


def _bind_of(path: Path, access: Mapping[Path, bool]) -> Path | None:
    """The outermost needed folder that holds `path`, if the sandbox hides it and it must be mounted back in."""
    if not any(map(path.is_relative_to, HIDDEN)):
        return None
    return next(folder for folder in (*reversed(path.parents), path) if folder in access)


def _unit(config: StationConfig, access: Mapping[Path, bool], user: str, gpu: bool) -> str:
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ}
    searched = {"PYTHONPATH": _python_path(), "LD_LIBRARY_PATH": _library_path()}
    variables |= {name: os.pathsep.join(folders) for name, folders in searched.items() if folders}
    written = [path for path, writes in access.items() if writes and not path.is_relative_to(STATE)]
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["quoted"] = _quoted
    return environment.from_string(Path(__file__).with_name(f"{UNIT.name}.jinja").read_text()).render(
        user=user,
        groups=[group.gr_name for group in grp.getgrall() if group.gr_name in GPU_GROUPS],
        load_uvm=gpu and not jetson.release(),
        command=[word.replace("$", "$$") for word in (*map("=".join, variables.items()), sys.executable)],
        config=CONFIG,
        written=[path for path in written if not _bind_of(path, access)],
        bound_written=[path for path in written if _bind_of(path, access)],
        bound=[path for path, writes in access.items() if not writes and _bind_of(path, access) == path],
        addresses=_addresses(config),
    )


def _quoted(value: object) -> str:
    """One word of a unit file, in which systemd would otherwise expand `%` and split at spaces."""
    if not str(value).isprintable():
        raise InputError(f"a unit file cannot hold {str(value)!r}; use a name of printable characters")
    return '"' + re.sub(r'(["\\])', r"\\\1", str(value)).replace("%", "%%") + '"'


def _addresses(config: StationConfig) -> list[str] | None:
    """The addresses that the options name. None if one is a host's name or a port to listen on, which needs any."""
    feeds = [value for value in vars(config.options).values() if isinstance(value, str) and "://" in value]
    destinations = [one for one in parse_destinations(config.send, config.udp) if one.scheme.transport != "stdout"]
    if any(feed.startswith("udp://") for feed in feeds) or any(
        one.scheme.transport == "listen" for one in destinations
    ):
        return None
    try:
        urls = [*feeds, *map(str, destinations), *([str(config.live.stream)] if config.live else [])]
        return [str(ipaddress.ip_address(urlsplit(url).hostname or "")) for url in urls]
    except ValueError:
        return None


def _account(user: str) -> pwd.struct_passwd | None:
    with suppress(KeyError):
        return pwd.getpwnam(user)
    return None


def _refusals(access: Mapping[Path, bool], root: Path | None, user: str) -> Iterator[str]:
    """What the permissions of existing folders would refuse the service. A folder with an ACL is not judged."""
    account = _account(user)
    uid, gids = (account.pw_uid, os.getgrouplist(user, account.pw_gid)) if account else (-1, [])
    for path, writes in access.items():
        top = _bind_of(path, access) or Path("/")
        for folder in (path, *path.parents) if uid and not path.is_relative_to(STATE) else ():
            needed = os.X_OK if folder != path else os.R_OK | os.W_OK * writes
            with suppress(OSError):
                status = (place := under(root, folder)).stat()
                granted = status.st_mode >> (6 if status.st_uid == uid else 3 if status.st_gid in gids else 0)
                judged = folder.is_relative_to(top) and folder != folder.parent
                if judged and needed & ~granted and "system.posix_acl_access" not in os.listxattr(place):
                    yield (
                        f"the account {user} could not {'write to' if writes else 'read'} {path}, because of the "
                        f"permissions of {folder}; change them, or run the service as their owner with --user NAME"
                    )


def _make_folder(folder: Path) -> None:
    """Readable by the service, whatever the installer's umask."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def _write(path: Path, text: str, mode: int) -> None:
    """An earlier file with other contents is kept beside it."""
    _make_folder(path.parent)
    if path.exists() and path.read_bytes() != text.encode():
        Path(shutil.copy2(path, f"{path}.bak")).chmod(0o600)  # it may hold a password
    with atomic_path(path) as draft:
        draft.touch()
        draft.chmod(mode)
        draft.write_text(text, encoding="utf-8")


def _copy_engines(root: Path | None) -> list[Path]:
    """Give a new service the engines that `hullwatch build` made for its installer, which take minutes to build."""
    inside = cache.engine_folder().relative_to(cache_folder())
    caller = _account(os.environ.get("SUDO_USER", ""))
    sources = [cache.engine_folder(), *([Path(caller.pw_dir, ".cache/hullwatch", inside)] if caller else [])]
    source, target = next(filter(Path.is_dir, sources), None), under(root, CACHE / inside)
    if source is None or os.path.lexists(target):
        return []
    _make_folder(target.parent)
    shutil.copytree(source, target, symlinks=True)
    return [CACHE]
