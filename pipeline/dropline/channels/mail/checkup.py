"""For `doctor`: both logins, and whether the server's word on senders is understood."""

from contextlib import closing

from dropline.channels.kinds.mail import MailSettings
from dropline.channels.mail import headers, sending
from dropline.channels.mail.link import Link
from dropline.channels.mail.mailbox import Mailbox
from dropline.errors import ConfigError
from dropline.limits import MIB

_SAMPLE = 20


def check(name: str, settings: MailSettings) -> str:
    with Mailbox.opened(Link(name, settings, "imap")) as mailbox:
        newest = filter(None, (mailbox.read(uid, MIB, "HEADER") for uid in mailbox.last(_SAMPLE)))
        headings = [headers.read(delivery.raw, settings.authserv_id) for delivery in newest]
    link = Link(name, settings, "smtp")
    with closing(sending.log_in(link)) as smtp, link.faults():
        sending.offer_sender(smtp, link)
    members = [heading for heading in headings if settings.has_member(heading.address)]
    verified = sum(heading.is_verified for heading in members)
    if members and not verified:
        raise ConfigError(
            f'channels.{name}: "{settings.authserv_id}" vouches for none of the {len(members)} newest mails from '
            "members, so they count as strangers. Compare `authserv_id` with their topmost Authentication-Results."
        )
    senders = f"{verified} of {len(members)} recent mails from members are verified"
    untried = "no member has written lately, so `authserv_id` is untried"
    return f"IMAP and SMTP take the login of {settings.address}; {senders if members else untried}"
