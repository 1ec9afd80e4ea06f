"""What a league leaves in its run's folder: each snapshot as a policy, and the table of who beats whom."""

from pathlib import Path

from pronk.learners.league import League, Member
from pronk.store import archive
from pronk.store.files import write_bytes, writing
from pronk.text import markup


def write_league(out: Path, league: League, policy: str, env_steps: int) -> None:
    members = league.members
    files = {out / f"{member.name}.pt": member for member in members}
    with writing(out):
        out.mkdir(exist_ok=True)
    for path, member in files.items():
        archive.write(path, {"env_steps": member.env_steps, "policies": {policy: member.stored}})
    if env_steps > members[-1].env_steps:
        members = [*members, league.latest(env_steps)]
    rows = [[one.name, one.rating, *(_share(one, other) for other in members)] for one in members]
    write_bytes(out / "table.csv", markup.as_csv([["snapshot", "rating", *(one.name for one in members)], *rows]))
    with writing(out):
        for gone in (path for path in out.glob("step-*.pt") if path.stem[5:].isdecimal() and path not in files):
            gone.unlink()


def _share(one: Member, other: Member) -> float | None:
    """Return the share of the points that `one` won against `other`, or None if they have not played."""
    later, earlier = sorted((one, other), key=lambda member: -member.env_steps)
    games, points = later.scores.get(earlier.name, (0, 0))
    return round(points / games if one is later else 1 - points / games, 3) if games else None
