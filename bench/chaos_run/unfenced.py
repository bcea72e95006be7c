"""`cowhand` with its fencing patched out, to show that the audit can fail."""

import time

from sqlalchemy import select, update

from cowhand.cli import main
from cowhand.store import leases, log
from cowhand.store.schema import sessions
from worker.sandbox.link import Link


def renew(connection, held, seconds):
    these = sessions.c.id.in_([lease.session_id for lease in held])
    connection.execute(update(sessions).where(these).values(lease_until=time.time() + seconds))
    inputs = dict(connection.execute(select(sessions.c.id, sessions.c.latest_input).where(these)).all())
    return {lease: inputs[lease.session_id] for lease in held}


log.check_epoch = leases.check_epoch = lambda current, held: None
leases.renew = renew
leases.authenticate = lambda connection, token: log.read_session(connection, token.partition(".")[0])
open_link = Link.open
Link.open = lambda stream, epoch, services: open_link(stream, 0, services)
main()
