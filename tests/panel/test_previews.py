"""Code takes pictures of the base and of the commit, in the sandbox, with a real Chromium."""

import re
import struct
import zlib

PAGE = "<style>html{{background:{}}} @media (prefers-color-scheme: dark){{html{{background:#000080}}}}</style>"
SERVE = "python3 -m http.server $PORT --bind 127.0.0.1"


def pictures(task):
    """For each link in the review: the picture's size, and the colour of its first pixel."""
    found = []
    for side, link in re.findall(r"\[(before|after)\]\((.*?)\)", task.text):
        data = (task.path.parent / link).read_bytes()
        first_row = zlib.decompressobj().decompress(data[data.index(b"IDAT") + 4 :], 4)
        found.append((side, struct.unpack(">II", data[16:24]), first_row[1:4].hex()))
    return found


def test_a_change_to_the_interface_is_pictured_before_and_after_and_no_other_change_is(home):
    home.remote.commit({"index.html": PAGE.format("#ff0000")})
    preview = {"command": SERVE, "paths": ["/", "/new.html"], "viewport": "640x480"}
    home.configure({"preview": preview})
    task = home.finish("ui.md", "$ sed -i s/ff0000/00ff00/ index.html; cp index.html new.html")
    size = (640, 480)
    assert pictures(task) == [("before", size, "ff0000"), ("after", size, "00ff00"), ("after", size, "00ff00")]
    assert "before: the server answers 404" in task.text
    assert "Before and after" not in home.finish("plain.md", "$ echo x >> a.txt").text
    home.configure({"preview": preview | {"paths": ["/"], "theme": "dark"}})
    dark = home.finish("dark.md", "$ echo '<p>' >> index.html")
    assert pictures(dark) == [("before", size, "000080"), ("after", size, "000080")]


def test_a_preview_that_fails_or_forges_its_picture_costs_the_work_nothing(home):
    forge = "[ ! -e x.css ] || ln -s /etc/passwd ../out/0.png; exit 3"
    home.configure({"preview": {"command": forge}})
    task = home.finish("ui.md", "$ touch x.css")
    assert (task.folder, pictures(task)) == ("5-done", [])
    assert "before: the preview's command exited with 3; after: the picture is unusable" in task.text
