"""A mail channel on a test home. Members are alice and bob, and the server that vouches is mx.example.com."""

from contextlib import contextmanager
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from mail_servers import AGENT, PASSWORD, Authority, Imap, Smtp
from rigs import Rig

ABILITIES = ("follow_ups", "attachments", "login", "service")
ALICE, BOB, MALLORY = "alice@example.com", "bob@example.com", "mallory@example.org"


def letter(sender, text, *, after=None, files=None, forged=False, calendar=None, **headers):
    """A mail as it lies in the mailbox. A header's name is written with underscores, and None leaves it out."""
    mail = EmailMessage(policy.SMTP)
    verdict = f"mx.example.com; dmarc={'fail' if forged else 'pass'} header.from={sender.rpartition('@')[2]}"
    usual = {"Authentication_Results": verdict, "From": sender, "To": AGENT, "Date": formatdate()}
    usual |= {"Subject": "Receipts", "Message_ID": make_msgid(domain="example.com")}
    if after:
        usual |= {"Subject": "Re: Receipts", "In_Reply_To": after["Message-ID"]}
        usual["References"] = f"{after['References'] or ''} {after['Message-ID']}".strip()
    for name, value in (usual | headers).items():
        if value is not None:
            mail[name.replace("_", "-")] = value
    mail.set_content(text)
    if calendar:
        mail.add_alternative(calendar, subtype="calendar")
    for name, data in (files or {}).items():
        mail.add_attachment(data, "application", "octet-stream", filename=name)
    return mail


class MailRig(Rig):
    name, member, stranger = "mail", ALICE, MALLORY

    def __init__(self, home, authority, imap, smtp):
        self.home, self.authority, self.imap, self.smtp = home, authority, imap, smtp
        home.env["MAIL_PASSWORD"] = PASSWORD
        servers = {"imap": imap.url, "smtp": smtp.url, "ca": str(authority.path), "password_env": "MAIL_PASSWORD"}
        self.configure("mail", kind="mail", address=AGENT, authserv_id="mx.example.com", **servers)
        self.configure("mail", members=[ALICE, BOB])

    def configure(self, name, **settings):
        channels = self.home.config.get("channels", {})
        settings = {key: value for key, value in (channels.get(name, {}) | settings).items() if value is not None}
        self.home.configure(channels=channels | {name: settings})

    def ask(self, sender, text, **options):
        mail = letter(sender, text, **options)
        self.imap.deliver(mail.as_bytes())
        return mail

    def redeliver(self, message):
        self.imap.deliver(b"Received: by another road\r\n" + message.as_bytes())
        self.imap.renumber()

    def replies(self, message):
        root = (message["References"] or message["Message-ID"]).split()[0]
        return [mail for mail in self.smtp.taken if root in (mail["References"] or "")]

    def answers(self, message):
        return [mail.text for mail in self.replies(message)]

    @contextmanager
    def outage(self):
        self.imap.stop()
        self.smtp.stop()
        try:
            yield
        finally:
            self.imap.start()
            self.smtp.start()

    def lose_next_answer(self):
        self.smtp.mishaps["DATA"].append("drop")

    def spoil_login(self):
        self.home.env["MAIL_PASSWORD"] = "not the password"

    def fetch(self, **options):
        return self.home.dropline("fetch", **options)

    def files(self, folder):
        """Oldest first."""
        return sorted(self.home.tasks(folder), key=lambda task: task.modified)

    def remarks(self):
        return "\n".join(map(str, self.home.journal()))


@contextmanager
def rig_on(home, imap=Imap, rig=MailRig, *, starttls=False):
    authority = Authority(home.folder)
    imap, smtp = imap(authority, home.folder), Smtp(authority, starttls=starttls)
    try:
        yield rig(home, authority, imap, smtp)
    finally:
        imap.stop()
        smtp.stop()
