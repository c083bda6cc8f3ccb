"""Dovecot on loopback, from a folder of its own, with the methods of the stand-in in tests/support/mail_servers.py."""

import grp
import imaplib
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from homes import until
from mail_servers import AGENT, PASSWORD
from servers import free_port

SETTINGS = """
base_dir = {folder}/run
state_dir = {folder}/run
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl = required
ssl_cert = <{certificate}
ssl_key = <{certificate}
auth_failure_delay = 0
default_login_user = {login}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
mail_location = maildir:{folder}/mail
passdb {{
  driver = passwd-file
  args = {folder}/users
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail
}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {plain_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


class Dovecot:
    def __init__(self, authority, _folder):
        self.program = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self.program, "Dovecot is missing. Run ./setup.sh --real"
        self.authority, self.port, self.plain_port = authority, free_port(), free_port()
        self.url = f"imaps://127.0.0.1:{self.port}"
        # Not pytest's folder: its path is too long for a socket, and Dovecot will not read mail as root.
        self._scratch = tempfile.TemporaryDirectory(prefix="dovecot")
        self.folder = Path(self._scratch.name)
        user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("dovecot")
        self.folder.chmod(0o755)
        (self.folder / "mail").mkdir()
        os.chown(self.folder / "mail", user.pw_uid, user.pw_gid)
        (self.folder / "users").write_text(f"{AGENT}:{{PLAIN}}{PASSWORD}\nother:{{PLAIN}}pässwort\n")
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        names["login"] = user.pw_name if os.getuid() else "dovenull"
        places = {"folder": self.folder, "certificate": authority.key_and_chain}
        (self.folder / "conf").write_text(
            SETTINGS.format(port=self.port, plain_port=self.plain_port, **names, **places)
        )
        self.start()

    def start(self):
        def needs_channels():
            assert self._process.poll() is None, "Dovecot did not start"
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.plain_port)) as client:
                return client.recv(100)

        self._process = subprocess.Popen([self.program, "-F", "-c", self.folder / "conf"])
        until(needs_channels, "Dovecot")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    @contextmanager
    def client(self):
        context = ssl.create_default_context(cafile=self.authority.path)
        with imaplib.IMAP4_SSL("127.0.0.1", self.port, ssl_context=context) as imap:
            imap.login(AGENT, PASSWORD)
            yield imap

    def deliver(self, raw, arrived=None, folder="INBOX"):
        with self.client() as imap:
            assert imap.append(folder, None, arrived or time.time(), raw)[0] == "OK"

    def renumber(self, arrived=None):
        """As a restore from a backup does: the mail is there, and Dovecot's own files are not."""
        before = self._validity()
        for path in (self.folder / "mail").glob("dovecot*"):
            if not path.name.startswith("dovecot-uidvalidity"):
                path.unlink()
        for path in self.folder.glob("mail/[cn]*/*") if arrived else ():
            os.utime(path, (arrived, arrived))
        assert self._validity() != before

    def delete_all(self):
        with self.client() as imap:
            imap.select()
            imap.store("1:*", "+FLAGS", r"\Deleted")
            imap.expunge()

    def _validity(self):
        with self.client() as imap:
            imap.select()
            return imap.response("UIDVALIDITY")[1]
