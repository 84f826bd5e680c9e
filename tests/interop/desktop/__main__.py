"""Prints the characters that each job costs a model. `benches/context` runs this."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from desktop.client import Desktop
from desktop.jobs import JOBS
from harness.origin import Origin, serving


async def perform(job: Callable[[Desktop], Awaitable[None]], flags: str, is_gated: bool) -> Desktop:
    with TemporaryDirectory() as home, serving(Origin(None)) as origin:
        async with AsyncExitStack() as running:
            desktop = Desktop(running, Path(home), origin, is_gated)
            desktop.flags = flags.split()
            await job(desktop)
    return desktop


async def tool_list(desktop: Desktop) -> None:
    """the list of the fetching server's tools"""
    listed = await (await desktop.start("web")).list_tools()
    desktop.read = sum(len(tool.model_dump_json(exclude_none=True)) for tool in listed.tools)


async def main() -> None:
    print("| job | read directly | with fetchgate | written directly | with fetchgate |")
    print("|---|---|---|---|---|")
    for job, flags in [*JOBS, (tool_list, "")]:
        direct, gated = await perform(job, flags, False), await perform(job, flags, True)
        counts = (direct.read, gated.read, direct.written, gated.written)
        label = f"the same, with `{flags}`" if flags else job.__doc__
        print(f"| {label} |", *(f"{count:,} |" for count in counts))


if __name__ == "__main__":
    anyio.run(main)
