"""What every test shares: the `--rig` option, and a check that no asyncio task is left running."""

import asyncio
import functools
import inspect


def pytest_addoption(parser):
    parser.addoption("--rig", metavar="ENDPOINT", help="run the hardware-in-the-loop tests against this rig")


def pytest_collection_modifyitems(items):
    for item in items:
        if inspect.iscoroutinefunction(getattr(item, "obj", None)):
            item.obj = _leaving_no_tasks(item.obj)


def _leaving_no_tasks(test):
    @functools.wraps(test)
    async def checked(*args, **kwargs):
        before = asyncio.all_tasks()
        await test(*args, **kwargs)
        await asyncio.sleep(0)  # lets a task that was just cancelled end
        assert not (left := asyncio.all_tasks() - before), f"the test left tasks running: {left}"

    return checked
