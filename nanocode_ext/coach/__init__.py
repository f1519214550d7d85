"""Help for a model that is too small for tool calling."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nanocode import App, Context, Request

if TYPE_CHECKING:
    from nanocode_ext.coach.turn import Coach

__all__ = ["setup"]


def setup(app: App) -> None:
    app.turn_start(begin)
    app.before_request(shape_request)
    app.before_tool(check_change)
    app.turn_end(review_answer)


def coach_of(ctx: Context) -> Coach | None:
    """Only a constrained model is coached, and its server may tell that only in mid-turn."""
    state = ctx.agent.state.get("coach")
    if not (state and getattr(ctx.agent.brain, "constrained", False)):
        return None
    from nanocode_ext.coach.turn import Coach

    if "coach" not in state:
        state["coach"] = Coach(ctx.agent, state["request"])
    coach: Coach = state["coach"]
    return coach


def begin(ctx: Context, request: str) -> None:
    ctx.agent.state["coach"] = {"request": request}
    if coach := coach_of(ctx):
        coach.brief()


def shape_request(ctx: Context, request: Request) -> None:
    if coach := coach_of(ctx):
        coach.shape(request)


def check_change(ctx: Context, name: str, arguments: dict[str, Any]) -> None:
    if (coach := coach_of(ctx)) and ctx.change:
        coach.check_change(ctx.change, is_whole_file=name == "write")


def review_answer(ctx: Context, answer: str) -> str:
    coach = coach_of(ctx)
    return "" if not coach or coach.starts_over() else coach.doubt()
