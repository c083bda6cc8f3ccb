"""Runs inside the sandbox, and sorts what is in a checkout into the change and what is left out of it.

It may import only the standard library. GIT_DIR is a git directory that the agent never saw. The agent's own is only
read as data, so nothing that the agent configured is run or heeded.
"""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from typing import Any

_CACHE = re.compile(
    rb"(?:^|/)(__pycache__|node_modules|\.(?:venv|tox|nox|eggs|cache|gradle|hypothesis|next|turbo|nyc_output)"
    rb"|\.[\w-]+[_-]cache|[^/]+\.egg-info|htmlcov|_build)/"
    rb"|(?:\.py[co]|\.o|\.class|\.tsbuildinfo|(?:^|/)\.(?:coverage(?:\.[^/]*)?|eslintcache|DS_Store))$"
)
_CACHE_MARKS = (b"CACHEDIR.TAG", b"pyvenv.cfg")
# What else appears in such a folder of `setup`'s is most likely a tool's too.
_TOOL_FOLDERS = {b"env", b"venv", b"vendor", b"deps", b"build", b"_build", b"dist", b"out", b"target", b"obj"}
_MOST_KEPT_FILES = 1000
_MOST_KEPT_BYTES = 32 << 20
_MOST_BRANCHES = 20
_MOST_ROWS = 40

Json = dict[str, Any]


def git(*arguments: str | bytes, stdin: bytes = b"", index: str = "work", check: bool = True) -> bytes:
    env = {**os.environ, "GIT_INDEX_FILE": os.path.join(os.environ["GIT_DIR"], index)}
    done = subprocess.run(
        [os.environ["DROPLINE_GIT"], *arguments], input=stdin, stdout=subprocess.PIPE, env=env, check=False
    )
    if check and done.returncode:
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
    return b"" if done.returncode else done.stdout


def word(output: bytes) -> str:
    return output.decode().strip()


def split(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def joined(paths: list[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def own_file(name: str) -> str:
    return os.path.join(os.environ["GIT_DIR"], name)


def read(path: str | bytes) -> bytes:
    """Empty unless it is a plain file: a pipe would never end."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


def signature(path: bytes) -> bytes:
    if path.endswith(b"/"):  # a nested repository
        return b"-"
    status = os.lstat(path)
    return b"%d,%d" % (status.st_size, status.st_mtime_ns)


def folders_of(path: bytes) -> list[bytes]:
    """Outermost first, each with its slash."""
    return [path[: found.end()] for found in re.finditer(b"/", path)]


def entries(old: str, new: str) -> dict[bytes, bytes]:
    """The paths that differ, each with its new mode and id as `update-index` reads them."""
    fields = split(git("diff-tree", "-r", "-z", "--no-renames", old, new))
    return {path: b" ".join(entry.split()[1:4:2]) for entry, path in zip(fields[::2], fields[1::2], strict=True)}


def tree_with(tree: str, changes: dict[bytes, bytes]) -> str:
    git("read-tree", tree, index="side")
    rows = [entry + b"\t" + path for path, entry in changes.items()]
    git("update-index", "--add", "--replace", "-z", "--index-info", stdin=joined(rows), index="side")
    return word(git("write-tree", index="side"))


def add(paths: list[bytes], index: str = "work") -> None:
    if paths:
        names = joined([path.rstrip(b"/") for path in paths])
        git("update-index", "--add", "--replace", "-z", "--stdin", stdin=names, index=index)


def note_setup() -> None:
    """What `setup` has added to the checkout, or changed in it, is not the agent's change."""
    git("add", "--update", index="index")
    made = split(git("ls-files", "-z", "--others", index="index"))
    with open(own_file("setup-files"), "wb") as file:
        file.write(joined([signature(path) + b" " + path for path in made]))
    with open(own_file("after-setup"), "wb") as file:
        file.write(git("write-tree", index="index"))
    links = [
        row.split(b"\t", 1)[1] for row in split(git("ls-files", "-sz", index="index")) if row.startswith(b"160000")
    ]
    with open(own_file("setup-submodules"), "wb") as file:
        file.write(joined([row for path in links for row in changes_in_submodule(path)]))


def changes_in_submodule(path: bytes) -> list[bytes]:
    if not os.path.exists(path + b"/.git"):
        return [path + b"/" + name for name in (os.listdir(path) if os.path.isdir(path) else ())]
    env = {name: value for name, value in os.environ.items() if not re.match("GIT_(DIR|WORK_TREE|ALT)", name)}
    argv = [os.environ["DROPLINE_GIT"], "status", "--porcelain", "-z", "--no-renames"]
    status = subprocess.run(argv, cwd=path, env=env, stdout=subprocess.PIPE, check=False)
    rows = [b"unreadable"] if status.returncode else split(status.stdout)
    return [path + b"/" + row for row in rows if not (row.startswith(b"?? ") and _CACHE.search(row[3:]))]


def edited_submodules(paths: list[str]) -> None:
    by_setup = set(split(read(own_file("setup-submodules"))))
    edited = [path for path in map(os.fsencode, paths) if not by_setup.issuperset(changes_in_submodule(path))]
    sys.stdout.buffer.write(joined(edited))


def restore(branches: dict[str, str], files: list[str]) -> None:
    """Give the agent back what an earlier round left out: branches as branches, and files as files."""
    for name, commit in branches.items():
        os.makedirs(os.path.dirname(path := f".git/refs/heads/{name}"), exist_ok=True)
        with open(path, "w") as file:
            file.write(f"{commit}\n")
        with open(own_file("known"), "ab") as known:
            known.write(git("rev-parse", f"{commit}^"))
    for commit in files:
        git("read-tree", commit, index="side")
        git("checkout-index", "-f", "-z", "--stdin", stdin=joined(list(entries(f"{commit}^", commit))), index="side")


class Untracked:
    """Decides about each file that git does not track yet."""

    def __init__(self, staged: set[bytes]) -> None:
        self.staged = staged
        inner = {os.path.relpath(folder) + b"/" for folder in worktrees().values()}
        self.paths = [path for path in split(git("ls-files", "-z", "--others")) if path not in inner]
        self.unignored = set(split(git("ls-files", "-z", "--others", "--exclude-standard")) if self.paths else ())
        rows = (row.split(b" ", 1) for row in split(read(own_file("setup-files"))))
        self.from_setup = {path: signed for signed, path in rows}
        self.setup_folders = {folder for path in self.from_setup for folder in folders_of(path)}
        if self.setup_folders:
            self.setup_folders -= {folder for path in split(git("ls-files", "-z")) for folder in folders_of(path)}
        marks = [os.path.split(path) for path in self.paths]
        self.marked_caches = {folder + b"/" for folder, name in marks if folder and name in _CACHE_MARKS}

    def cache_of(self, path: bytes) -> bytes:
        """The cache folder that it is in, or a pattern for its name. Empty if it is no cache."""
        for folder in folders_of(path):
            if folder in self.marked_caches:
                return folder
        if not (found := _CACHE.search(path)):
            return b""
        return found[1] + b"/" if found[1] else b"*" + found[0].lstrip(b"/")

    def fate(self, path: bytes) -> str:
        """Either "change", or why it is left out. Empty for a file that is not the agent's."""
        is_staged, is_ignored = path in self.staged, path not in self.unignored
        if is_staged and is_ignored:  # `git add -f` or `git mv`, so it is meant
            return "change"
        is_untouched = path in self.from_setup and self.from_setup[path] == signature(path)
        if is_untouched and not is_staged:
            return ""
        setup_folders = [folder for folder in folders_of(path) if folder in self.setup_folders]
        if (is_ignored or setup_folders or path in self.from_setup) and self.cache_of(path):
            return "cache"
        if is_staged:  # `git add -A` also takes what `setup` made
            return "setup" if is_untouched else "change"
        if path in self.from_setup:
            return "setup"
        if is_ignored:
            return "ignored"
        is_a_tools = any(os.path.basename(folder[:-1]) in _TOOL_FOLDERS for folder in setup_folders)
        return "setup" if is_a_tools else "change"


def undo_conversions(start: str) -> None:
    """Attributes can make git see a change in a file that is byte for byte as it was checked out."""
    fields = split(git("diff-index", "--cached", "-z", "--diff-filter=M", start))
    for entry, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, old_blob, _, _ = entry.split()
        if not mode.startswith(b"100") or os.path.getsize(path) > _MOST_KEPT_BYTES:
            continue
        if git("cat-file", "--filters", start.encode() + b":" + path) == read(path):
            git("update-index", "--cacheinfo", b",".join([mode, old_blob, path]))


def index_tree(start: str, index: str = "work") -> str:
    """Only what changed after `setup` is the agent's."""
    tree = word(git("write-tree", index=index))
    after_setup = word(read(own_file("after-setup")))
    return tree_with(start, entries(after_setup, tree)) if after_setup else tree


def tree_with_files(start: str, paths: list[bytes]) -> str:
    """The change, with as many of these files as the limits allow, smallest first. Empty if that is none."""
    sizes = {path: os.lstat(path).st_size for path in paths if os.path.islink(path) or os.path.isfile(path)}
    kept, room = [], _MOST_KEPT_BYTES
    for path in sorted(sizes, key=sizes.__getitem__)[:_MOST_KEPT_FILES]:
        room -= sizes[path]
        if room >= 0 and os.access(path, os.R_OK):
            kept.append(path)
    if not kept:
        return ""
    shutil.copy2(own_file("work"), own_file("more"))
    add(kept, index="more")
    return index_tree(start, index="more")


def renamed_to(start: str, ignored: list[bytes]) -> list[bytes]:
    """The ignored files that are a tracked file under a new name."""
    if not ignored or not git("diff-index", "--cached", "--name-only", "--diff-filter=D", start):
        return []
    tree = tree_with_files(start, ignored) or start
    renames = split(git("diff-tree", "-r", "-z", "-M", "--name-only", "--diff-filter=R", start, tree))
    return sorted(set(renames).intersection(ignored))


def loose_refs(top: bytes) -> dict[bytes, bytes]:
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
    return {path.removeprefix(top): read(path).strip() for path in paths}


def worktrees() -> dict[bytes, bytes]:
    """The folder of each linked worktree, by its own git directory."""
    return {
        own: os.path.join(own, os.path.dirname(read(own + b"/gitdir").strip()))
        for own in sorted(glob.glob(b".git/worktrees/*"))[:_MOST_BRANCHES]
    }


def as_commit(folder: bytes, head: str) -> bytes:
    """A worktree's uncommitted work, on top of its HEAD. Empty if it has none."""
    git("read-tree", head, index="side", check=False)
    git(b"--work-tree=" + folder, "add", "--all", index="side", check=False)
    if not git("diff-index", "--cached", "--name-only", head, index="side", check=False):
        return b""
    identity = ("-c", "user.name=Agent", "-c", "user.email=agent@localhost")
    return git(*identity, "commit-tree", "-p", head, "-m", "Uncommitted", word(git("write-tree", index="side"))).strip()


def other_commits() -> tuple[str, list[tuple[str, str, str]]]:
    """The agent's HEAD, and the kind, name and commit of each other place where it has put work."""
    packed = re.findall(rb"(?m)^([0-9a-f]+) refs/heads/(.+)$", read(".git/packed-refs"))
    refs: dict[bytes, bytes] = {name: tip for tip, name in packed}
    refs |= loose_refs(b".git/refs/heads/")
    is_id = re.compile(rb"[0-9a-f]{40,64}").fullmatch

    def head_of(git_dir: bytes) -> bytes:
        head = read(git_dir + b"/HEAD").strip()
        return refs.get(head.removeprefix(b"ref: refs/heads/"), head)

    head = head_of(b".git")
    found = [("branch", name, tip) for name, tip in sorted(refs.items())]
    stashes = re.findall(rb"(?m)^[0-9a-f]+ ([0-9a-f]+) ", read(".git/logs/refs/stash"))
    found += [("stash", b"stash@{%d}" % number, tip) for number, tip in enumerate(reversed(stashes))]
    detached = re.findall(rb"(?m)^([0-9a-f]+) .*\tcheckout: moving from \1 to", read(".git/logs/HEAD"))
    for own, folder in worktrees().items():
        detached.append(tip := head_of(own))
        if is_id(tip) and os.path.isfile(folder + b"/.git"):
            found.append(("worktree", os.path.basename(own), as_commit(folder, tip.decode())))
    found += [("branch", b"detached at " + tip[:12], tip) for tip in detached if tip not in refs.values()]
    listed = {tip for _, _, tip in found}
    found += [("branch", name, tip) for name, tip in loose_refs(b".git/refs/tags/").items() if tip not in listed]
    others = [(kind, shown(name), tip.decode()) for kind, name, tip in found if tip != head and is_id(tip)]
    return head.decode() if is_id(head) else "", others


def goes_back(head: str, tree: str) -> bool:
    """Whether the agent checked out an older commit, so that the tree undoes what came after that."""
    given = word(read(own_file("HEAD")))
    if head in ("", given) or (fork := word(git("merge-base", given, head, check=False))) in ("", given):
        return False
    return bool(entries(fork, given).keys() - entries(fork, tree).keys())


def left_in_commits(tree: str, head: str, others: list[tuple[str, str, str]]) -> list[Json]:
    """What the agent's other commits change, as far as the tree lacks it."""
    known = re.findall(rb"(?m)^[0-9a-f]{40,64}", read(own_file("known")))
    not_own = b"".join(b"^" + tip + b"\n" for tip in [*known, head.encode()] if tip)
    left = []
    for kind, name, tip in others[:_MOST_BRANCHES]:
        # A stash is a merge of its HEAD, the index and, if there were any, the untracked files.
        listed = git("rev-list", "--first-parent", "--stdin", stdin=f"{tip}\n".encode() + not_own, check=False)
        if not (own := word(listed).split()):
            continue
        empty = word(git("hash-object", "-w", "-t", "tree", "--stdin"))
        fork = word(git("rev-parse", "-q", "--verify", f"{own[-1]}^", check=False))
        changes = entries(fork or empty, tip)
        if kind == "stash" and (untracked := word(git("rev-parse", "-q", "--verify", f"{tip}^3", check=False))):
            changes |= entries(empty, untracked)
        side = tree_with(tree, changes)
        if lacking := list(entries(tree, side)):
            left.append({"kind": kind, "name": name, "paths": folded(lacking), "count": len(lacking), "tree": side})
    return left


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def folded(paths: list[bytes]) -> list[str]:
    """One row a file, but one for each crowded folder if there are many, so that no odd file is buried."""
    sizes = Counter(folder for path in paths for folder in folders_of(path))
    rows = dict.fromkeys(map(shown, sorted(paths)))
    for depth in range(max((path.count(b"/") for path in paths), default=0), 0, -1):
        if len(rows) <= _MOST_ROWS:
            break
        rows = {}
        for path in sorted(paths):
            crowded = [folder for folder in folders_of(path)[depth - 1 :] if sizes[folder] > 5]
            rows[f"{shown(crowded[0])} ({sizes[crowded[0]]} files)" if crowded else shown(path)] = None
    return list(rows)[:_MOST_ROWS]


def take(start: str, most_files: int) -> None:
    """Print a line of JSON that describes the checkout, and then a pack of the objects that `start` lacks."""
    for name in os.listdir(os.environ["GIT_DIR"]):
        if name.endswith(".lock"):  # left by a git that was killed
            os.unlink(own_file(name))
    shutil.copy2(own_file("index"), own_file("work"))  # with its time, which git compares the files' times with
    git("add", "--update")
    staged: set[bytes] = set()
    if os.path.isfile(".git/index"):
        staged = set(split(git("ls-files", "-z", index=os.path.abspath(".git/index"), check=False)))
    ignored_now = split(git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
    if staged and (removed := [path for path in ignored_now if path not in staged]):  # by `git rm --cached`
        git("update-index", "--force-remove", "-z", "--stdin", stdin=joined(removed))

    untracked = Untracked(staged)
    fates: dict[str, list[bytes]] = {"": [], "change": [], "ignored": [], "setup": [], "cache": []}
    for path in untracked.paths:
        fates[untracked.fate(path)].append(path)
    if len(fates["change"]) > most_files:
        print(json.dumps({"new_files": len(fates["change"])}))
        return
    add(fates["change"])
    renamed = renamed_to(start, fates["ignored"])
    add(renamed)
    fates["ignored"] = sorted(set(fates["ignored"]).difference(renamed))
    if b".gitattributes" in read(own_file("work")):
        undo_conversions(start)
    tree = index_tree(start)

    head, others = other_commits()
    left = left_in_commits(tree, head, others)
    if gone := [folder for folder in worktrees().values() if not os.path.isfile(folder + b"/.git")]:
        left.append({"kind": "gone", "paths": list(map(shown, gone)), "count": len(gone)})
    for kind in ("ignored", "setup"):
        if paths := fates[kind]:
            side = tree_with_files(start, paths)
            left.append({"kind": kind, "paths": folded(paths), "count": len(paths), "tree": side})
    if caches := fates["cache"]:
        names = sorted({shown(untracked.cache_of(path)) for path in caches})
        left.append({"kind": "cache", "paths": names[:_MOST_ROWS], "count": len(caches)})
    print(json.dumps({"tree": tree, "left": left, "goes_back": goes_back(head, tree)}), flush=True)
    wanted = [tree, *(each["tree"] for each in left if each.get("tree")), f"^{start}^{{tree}}"]
    pack = [os.environ["DROPLINE_GIT"], "pack-objects", "-q", "--revs", "--window=0", "--stdout"]
    sys.exit(subprocess.run(pack, input="\n".join(wanted).encode() + b"\n", check=False).returncode)


if __name__ == "__main__":
    action, *arguments = json.loads(sys.argv[1])
    actions: Json = {"note_setup": note_setup, "restore": restore, "take": take, "edited_submodules": edited_submodules}
    actions[action](*arguments)
