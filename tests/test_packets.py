"""Whatever a sandbox sends as a push is read exactly, or refused; and git can read every answer."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from bot.gateway.packets import FLUSH, BadPush, Update, packet, read_updates, report
from tests.text.strategies import quick

seeded = settings(quick, max_examples=100)
ids = st.binary(min_size=20, max_size=20).map(bytes.hex)
refs = st.text(st.characters(min_codepoint=0x21, codec="utf-8", exclude_characters="\x7f"), min_size=1, max_size=30)
pushes = st.lists(st.builds(Update, ids, ids, refs), min_size=1, max_size=4)


def read(data):
    async def parse():
        stream = asyncio.StreamReader()
        stream.feed_data(data)
        stream.feed_eof()
        return *await read_updates(stream.readexactly), await stream.read()

    return asyncio.run(parse())


def spell(updates, capabilities):
    first, *rest = (f"{each.old} {each.new} {each.ref}" for each in updates)
    return b"".join(packet(line.encode()) for line in [f"{first}\0{capabilities}", *rest]) + FLUSH


def split(data):
    """The packets before the flush, which has to come last."""
    packets = []
    while length := int(data[:4], 16):
        assert 4 < length <= min(len(data), 65520)
        packets.append(data[4:length])
        data = data[length:]
    assert data == FLUSH
    return packets


@seeded
@given(pushes, st.booleans(), st.booleans(), st.binary(max_size=40))
def test_a_push_is_read_as_it_was_written_and_its_pack_is_left(updates, side_band, is_shallow, pack):
    shallow = packet(b"shallow " + b"a" * 40) * is_shallow
    data = shallow + spell(updates, " report-status" + " side-band-64k" * side_band) + pack
    assert read(data) == (updates, side_band, pack)


@seeded
@given(pushes, st.integers(0, 400), st.integers(0, 5), st.binary(max_size=5))
def test_a_damaged_push_is_refused_or_names_only_what_it_holds(updates, at, lost, noise):
    whole = spell(updates, "report-status")
    at %= len(whole)
    data = whole[:at] + noise + whole[at + lost :]
    try:
        found, _, _ = read(data)
    except (BadPush, asyncio.IncompleteReadError):
        return
    assert all(f"{each.old} {each.new} {each.ref}".encode(errors="surrogateescape") in data for each in found)


@seeded
@given(st.dictionaries(refs, st.none() | st.text() | st.just("é\nok x" * 999), max_size=4), st.booleans())
def test_a_report_has_one_line_for_each_ref_and_no_refusal_reads_as_ok(refusals, side_band):
    data = report(refusals, side_band, "a remark")
    if side_band:
        remark, *bands = split(data)
        assert remark == b"\2a remark\n" and all(each[0] == 1 and len(each) <= 996 for each in bands)
        data = b"".join(each[1:] for each in bands)
    first, *lines = split(data)
    assert first == b"unpack ok\n" and all(line.count(b"\n") == 1 for line in lines)
    verdicts = [line.decode().removesuffix("\n").split(" ")[:2] for line in lines]
    assert verdicts == [["ok" if why is None else "ng", ref] for ref, why in refusals.items()]
