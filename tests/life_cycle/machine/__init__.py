"""A Hypothesis state machine for the life cycle, with no database and no network.

    rules.py        what can happen next
    invariants.py   what must hold, whatever has happened
    truth.py        what has really happened: the invariants read this and the forge, never the session's state
    world.py        holds the parts of the model: doors.py, worker.py, bot.py and forge.py

The model does only the fetching, locking and writing. Every decision is the product's own: `admit`, `State.apply`,
`waits_of`, `decide`, `Reports` and `wanted_comments`. There is one session, on one issue in one repository.

`bench/life-cycle` runs it for as many histories as you like.
"""
