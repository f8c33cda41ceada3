"""Describes a blend's members, for the report and the terminal."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from polytask.core.errors import listing
from polytask.metrics.values import shown
from polytask.report.page import Cell, Section, Table

MEMBER_HEADER = ("member", "shares", "score", "mean weight", "seconds")


def member_rows(blend: Mapping[str, Any]) -> list[list[str]]:
    rows = [
        [
            name,
            "yes" if member["shares"] else "no",
            shown(None if member.get("tasks_left_out") else member["score"]),
            f"{fmean(member['weights'].values()):.2f}",
            f"{member['seconds']:.1f}",
        ]
        for name, member in blend["members"].items()
    ]
    return [*rows, ["the blend", "", shown(blend["score"]), "", ""]]


def blend_notes(blend: Mapping[str, Any]) -> list[str]:
    without_tasks = [
        f"{name} is not for {listing(map(repr, tasks), 5)}, so it has no mean score."
        for name, member in blend["members"].items()
        if (tasks := member.get("tasks_left_out"))
    ]
    left_out = [f"{name} was left out. {reason}" for name, reason in blend["left_out"].items()]
    taught = ["This blend has taught the saved network. All other scores are that network's own."]
    return [*taught * blend.get("distilled", False), *_gains(blend), *without_tasks, *left_out]


def _gains(blend: Mapping[str, Any]) -> list[str]:
    members = blend["members"]
    apart = {
        name: member["score"]
        for name, member in members.items()
        if not member["shares"] and not member.get("tasks_left_out")
    }
    any_shares = any(member["shares"] for member in members.values())
    if not apart or not any_shares or blend["score"] is None or len(blend["scores"]) < 2:
        return []
    best, without = max(apart, key=apart.__getitem__), blend["without_sharing"]["score"]
    return [
        f"Over {best}, the best member that shares nothing, the blend gains {blend['score'] - apart[best]:+.4f}: "
        f"{without - apart[best]:+.4f} from blending such members, and {blend['score'] - without:+.4f} from those that share."
    ]


def blend_section(blend: Mapping[str, Any], rows: str) -> Section:
    members = blend["members"]
    by_target: list[list[str | Cell]] = [
        [target, *(_member_cell(member, target) for member in members.values()), shown(score)]
        for target, score in blend["scores"].items()
    ]
    tables = [
        Table(MEMBER_HEADER, member_rows(blend), "The mean over the tasks."),
        Table(["task", *members, "the blend"], by_target, "Each task's main metric. A darker cell has more weight."),
    ]
    text = f"Scores on the {rows} rows. A member without weight is not saved."
    return Section("Members of the blend", text, tables, items=blend_notes(blend))


def _member_cell(member: Mapping[str, Any], target: str) -> Cell:
    weight = member["weights"][target]
    return Cell(shown(member["scores"][target]), shade=weight, detail=f"weight {weight:.2f}")
