"""A file goes from one real server to another, through relays that have no flags."""

import base64
import gzip
import json
import os
import platform
import subprocess
import zipfile
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from queue import Queue

import anyio
import pytest
from mcp import types
from mcp.client.extension import advertise

from desktop.client import Desktop, content_of, reference_server
from desktop.jobs import HANDLE, notebook_with_plots, pdf
from harness import tools
from harness.gate import PATIENCE, bare_environment
from harness.namespace import Namespace
from harness.origin import Origin, serving

pytestmark = pytest.mark.anyio
INVOICE = pdf("Total due 42", 200_000)
# Its base64 differs between the two alphabets.
TABLE = "name,note\n" + "Zoë,~~~???>>>\n" * 400
UPLOAD_PAGE = b"""<input type=file onchange="fetch('/upload/' + files[0].name,
    {method: 'POST', body: files[0]})">"""
needs_browser = pytest.mark.skipif(
    os.geteuid() != 0 or platform.freedesktop_os_release()["ID"] != "debian",
    reason="Debian's Chromium runs only in a namespace, which needs root",
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def site():
    """For root, it and the whole test are in a network namespace with no route out."""
    with ExitStack() as running:
        if os.geteuid() == 0:
            running.enter_context(running.enter_context(Namespace()).visited())
        yield running.enter_context(serving(Origin(None)))


@pytest.fixture
def desktop(site, tmp_path):
    """A test uses it within `async with desktop.running`."""
    return Desktop(AsyncExitStack(), tmp_path, site, is_gated=True)


async def attachment(desktop, name, content):
    """The handle that a model gets from the mail server."""
    (desktop.home / "Mail").mkdir()
    (desktop.home / "Mail" / name).write_bytes(content)
    message, *_ = await desktop.call("mail", "get_attachment")
    handle = json.loads(message)["data"]
    assert HANDLE.fullmatch(handle)
    return handle


def said(result):
    return "\n".join(map(content_of, result.content))


def start_elsewhere(desktop, has_roots):
    """A desktop client starts its servers in a folder that they may not read."""

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=desktop.folder.as_uri())])

    desktop.cwd = desktop.home
    if has_roots:
        desktop.options["list_roots_callback"] = roots


@pytest.mark.parametrize(
    ("name", "content"), [("a.pdf", INVOICE), ("a.csv", TABLE.encode())], ids=["pdf", "csv"]
)
async def test_an_attachment_reaches_a_storage_tool(desktop, name, content):
    async with desktop.running:
        handle = await attachment(desktop, name, content)
        await desktop.call("storage", "upload", filename=name, content_base64=handle)
    assert (desktop.folder / name).read_bytes() == content


async def test_a_csv_reaches_the_folder_of_server_filesystem_as_text(desktop):
    saved = desktop.folder / "saved.csv"
    async with desktop.running:
        handle = await attachment(desktop, "a.csv", TABLE.encode())
        await desktop.call("files", "write_file", path=str(saved), content=handle)
    assert saved.read_text() == TABLE


@pytest.mark.parametrize("place", ["in its folder", "with roots", "elsewhere"])
async def test_a_pdf_reaches_the_folder_of_server_filesystem(desktop, place):
    if place != "in its folder":
        start_elsewhere(desktop, has_roots=place == "with roots")
    saved, moved = desktop.folder / "saved.pdf", desktop.folder / "moved.pdf"
    async with desktop.running:
        handle = await attachment(desktop, "a.pdf", INVOICE)
        refusal = await desktop.attempt("files", "write_file", path=str(saved), content=handle)
        assert refusal.is_error and not saved.exists()
        assert "save_handle" in said(refusal) and "add #path" in said(refusal)
        await desktop.call("web", "save_handle", handle=handle, path=str(saved))
        source = f"{handle}#path"
        await desktop.call("files", "move_file", source=source, destination=str(moved))
    assert saved.read_bytes() == moved.read_bytes() == INVOICE


async def test_a_handle_with_no_suffix_for_a_move_does_not_flood_the_model(desktop):
    moved = desktop.folder / "moved.pdf"
    async with desktop.running:
        handle = await attachment(desktop, "a.pdf", INVOICE)
        result = await desktop.attempt("files", "move_file", source=handle, destination=str(moved))
        assert desktop.read < 2000
        if result.is_error:
            assert "#path" in said(result)
            await desktop.call(
                "files", "move_file", source=f"{handle}#path", destination=str(moved)
            )
    assert moved.read_bytes() == INVOICE


def workbook(rows):
    """Made by the Excel server's own library."""
    script = """import json, sys, openpyxl
book = openpyxl.Workbook()
for row in json.loads(sys.argv[1]): book.active.append(row)
book.save(sys.stdout.buffer)"""
    return subprocess.check_output(
        [tools.program("excel", "python"), "-c", script, json.dumps(rows)]
    )


@pytest.mark.parametrize("place", ["in its folder", "elsewhere"])
async def test_an_excel_server_edits_an_attachment_and_the_result_has_a_new_handle(desktop, place):
    if place == "elsewhere":
        start_elsewhere(desktop, has_roots=False)
    original = workbook([["Revenue", 5]])

    async def values(handle):
        found, *_ = await desktop.call("excel", "read_range", path=handle, sheet="Sheet")
        return json.loads(found)["values"]

    async with desktop.running:
        old = await attachment(desktop, "Q3 résumé.xlsx", original)
        edit = {"sheet": "Sheet", "at": "A2", "rows": [["Costs", 2718]]}
        (new,) = HANDLE.findall(
            " ".join(await desktop.call("excel", "write_range", path=old, **edit))
        )
        assert await values(new) == [["Revenue", 5], ["Costs", 2718]]
        assert await values(old) == [["Revenue", 5]]
        for name, handle in [("old.xlsx", old), ("new.xlsx", new)]:
            await desktop.call("storage", "upload", filename=name, content_base64=handle)
    assert (desktop.folder / "old.xlsx").read_bytes() == original
    with zipfile.ZipFile(desktop.folder / "new.xlsx") as edited:
        assert b"<v>2718</v>" in edited.read("xl/worksheets/sheet1.xml")


async def test_markitdown_converts_an_attached_workbook_by_url(desktop):
    async with desktop.running:
        handle = await attachment(desktop, "a.xlsx", workbook([["Item", "2025"], ["Revenue", 5]]))
        (text,) = await desktop.call("markitdown", "convert_to_markdown", uri=handle)
    assert "| Revenue | 5 |" in text


@needs_browser
async def test_playwright_uploads_an_attachment_and_its_screenshot_is_seen(desktop, site):
    start_elsewhere(desktop, has_roots=True)
    uploads = Queue()

    def receive(exchange):
        uploads.put(exchange.body)
        exchange.reply(b"")

    site.file("/", UPLOAD_PAGE, "text/html")
    site.routes["/upload/invoice.pdf"] = receive
    async with desktop.running:
        handle = await attachment(desktop, "invoice.pdf", INVOICE)
        await desktop.call("browser", "browser_navigate", url=site.url("/", "127.0.0.1"))
        await desktop.call("browser", "browser_click", target="input")
        await desktop.call("browser", "browser_file_upload", paths=[handle])
        assert await anyio.to_thread.run_sync(uploads.get, True, PATIENCE) == INVOICE

        result = await desktop.attempt("browser", "browser_take_screenshot")
        (picture,) = (block for block in result.content if block.type == "image")
        (handle,) = (text for text in map(content_of, result.content) if HANDLE.fullmatch(text))
        await desktop.call("web", "save_handle", handle=handle, path="screen.png")
    (taken,) = desktop.home.rglob("page-*.png")
    assert base64.b64decode(picture.data) == taken.read_bytes()
    assert (desktop.folder / "screen.png").read_bytes() == taken.read_bytes()


async def test_a_notebook_read_through_the_relay_and_written_without_it_is_whole(desktop):
    source, copy = desktop.folder / "a.ipynb", desktop.folder / "b.ipynb"
    source.write_text(notebook_with_plots())
    async with desktop.running:
        (text,) = await desktop.call("files", "read_text_file", path=str(source))
        desktop.is_gated = False
        await desktop.start("files")
        await desktop.call("files", "write_file", path=str(copy), content=text)
    assert copy.read_bytes() == source.read_bytes()


async def test_an_mcp_app_gets_the_bytes_of_an_attachment(desktop):
    apps = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})
    desktop.options["extensions"] = [apps]
    page = "ui://pdf-viewer/mcp-app.html"
    async with desktop.running:
        handle = await attachment(desktop, "a.pdf", INVOICE)
        opened = await desktop.attempt("viewer", "display_pdf", url=f"{handle}#path")
        url = opened.structured_content["url"]
        read = await desktop.attempt("viewer", "read_pdf_bytes", url=url)
        assert base64.b64decode(read.structured_content["bytes"]) == INVOICE

        # The viewer's own page has files embedded in it.
        relayed = await desktop.clients["viewer"].read_resource(page)
        desktop.is_gated = False
        direct = await (await desktop.start("viewer")).read_resource(page)
    is_same = relayed.contents == direct.contents
    assert is_same


def test_langchains_default_client_passes_a_file_on_by_url_and_by_path(desktop):
    relay = [os.environ["FETCHGATE"], "mcp", "--"]
    everything = [*relay, *reference_server("everything"), "stdio"]
    servers = {
        name: {"transport": "stdio", "command": command, "args": args}
        for name, words in [("files", desktop.command("files")), ("everything", everything)]
        for command, *args in [map(str, words)]
    }
    (desktop.folder / "a.pdf").write_bytes(INVOICE)
    script = Path(__file__).parent / "clients/langchain_call.py"
    command = [tools.program("langchain", "python"), script, json.dumps(servers)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = bare_environment(desktop.home)
    with subprocess.Popen(command, env=env, cwd=desktop.folder, **pipes) as client:

        def call(tool, **arguments):
            print(json.dumps([tool, arguments]), file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())[0]

        handle = call("read_media_file", path=str(desktop.folder / "a.pdf"))
        # Only the schema says that `data` is a URL, and this session has not listed the tools.
        packed = call("gzip-file-as-resource", data=handle, outputType="resource")
        call("move_file", source=f"{packed}#path", destination=str(desktop.folder / "a.pdf.gz"))
    assert gzip.decompress((desktop.folder / "a.pdf.gz").read_bytes()) == INVOICE
