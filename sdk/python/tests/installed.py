"""Uses the installed package against a running sidecar. Arguments: a URL that it routes, and a task id."""

import asyncio
import sys
from importlib import metadata, resources

import hopseal_sidecar
import httpx


async def main(url, task_id):
    async with httpx.AsyncClient(transport=hopseal_sidecar.Transport()) as http:
        (await http.get(url)).raise_for_status()
    reporter = hopseal_sidecar.Reporter()
    await reporter.state(task_id, "working")
    await reporter.aclose()


package = metadata.distribution("hopseal-sidecar")
assert "Apache License" in package.read_text("licenses/LICENSE-APACHE")
assert "Permission is hereby granted" in package.read_text("licenses/LICENSE-MIT")
assert "`Reporter`" in package.read_text("METADATA")
assert resources.files(hopseal_sidecar).joinpath("py.typed").is_file()
asyncio.run(main(*sys.argv[1:]))
