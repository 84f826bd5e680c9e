"""Each job does what a model would, and then checks the far end."""

import base64
import hashlib
import json
import random
import re

from desktop.client import Desktop

HANDLE = re.compile(r"ZmlsZT\w{34}")


async def notebook(desktop: Desktop) -> None:
    """a notebook with two plots is read and written back"""
    source, copy = desktop.folder / "a.ipynb", desktop.folder / "b.ipynb"
    source.write_text(notebook_with_plots())
    text, *_ = await desktop.call("files", "read_text_file", path=str(source))
    await desktop.call("files", "write_file", path=str(copy), content=text)
    assert copy.read_bytes() == source.read_bytes()


async def attachment(desktop: Desktop) -> None:
    """a 20 MB attachment is saved, loaded again and passed on"""
    file, source = pdf("Statement", 20_000_000), desktop.folder / "mail.pdf"
    source.write_bytes(file)
    content, *_ = await desktop.call("files", "read_media_file", path=str(source))
    # Without fetchgate no tool can save it, so it is only passed on.
    if desktop.is_gated:
        await desktop.call("web", "save_handle", handle=content, path="saved/statement.pdf")
        assert (desktop.folder / "saved/statement.pdf").read_bytes() == file
        content, _ = await desktop.call("web", "load_file", path="saved/statement.pdf")
    digest = hashlib.sha256(file).hexdigest()
    assert await desktop.call("workshop", "digest", content=content) == [digest]


async def screenshot(desktop: Desktop) -> None:
    """a 100 kB screenshot is looked at and passed on"""
    file, source = png(3, 100_000), desktop.folder / "screen.png"
    source.write_bytes(file)
    picture, *more = await desktop.call("files", "read_media_file", path=str(source))
    assert base64.b64decode(picture) == file
    passed = await desktop.call("workshop", "digest", content=more[0] if more else picture)
    assert passed == [hashlib.sha256(file).hexdigest()]


async def large_json(desktop: Desktop) -> None:
    """300 kB of JSON is searched, and passed whole to a second tool"""
    orders = [{"id": at, "customer": f"Zoë {at}", "total": at * 7} for at in range(5400)]
    source, copy = desktop.folder / "orders.json", desktop.folder / "copy.json"
    source.write_text(json.dumps({"orders": orders}))
    content, *_ = await desktop.call("files", "read_text_file", path=str(source))
    found = content
    if desktop.is_gated and "--max-text" in desktop.flags:
        (content,) = HANDLE.findall(content)
        (found,) = await desktop.call("web", "read_handle", handle=content, pattern='"id": 2718,')
    assert '"total": 19026' in found
    await desktop.call("files", "write_file", path=str(copy), content=content)
    assert copy.read_bytes() == source.read_bytes()


async def conversion(desktop: Desktop) -> None:
    """markitdown converts a 1 MB PDF"""
    source = desktop.folder / "invoice.pdf"
    source.write_bytes(pdf("Total due 42", 1_000_000))
    content, *_ = await desktop.call("files", "read_media_file", path=str(source))
    uri = content if desktop.is_gated else f"data:application/pdf;base64,{content}"
    (text,) = await desktop.call("markitdown", "convert_to_markdown", uri=uri)
    assert "Total due 42" in text


async def long_page(desktop: Desktop) -> None:
    """a page of 30,000 characters is read to its end"""
    body = "".join(f"<p>Paragraph {at} of a long and winding page.</p>" for at in range(750))
    desktop.origin.file("/page", f"<html><body>{body}</body></html>".encode(), "text/html")
    url, starts, pages = desktop.origin.url("/page", "127.0.0.1"), ["0"], []
    while starts:
        pages += await desktop.call("web", "fetch", url=url, start_index=int(starts[0]))
        starts = re.findall(r"start_index(?:=| of )(\d+)", pages[-1])
    assert "Paragraph 749 of" in pages[-1] and len(pages) > 5
    assert len(desktop.origin.requests) == (1 if desktop.is_gated else len(pages))


async def download(desktop: Desktop) -> None:
    """a 1 MB PDF is fetched"""
    file = pdf("Report", 1_000_000)
    desktop.origin.file("/a.pdf", file, "application/pdf")
    content, *_ = await desktop.call("web", "fetch", url=desktop.origin.url("/a.pdf", "127.0.0.1"))
    # Without fetchgate the model gets its first bytes as text, and the file is lost.
    if desktop.is_gated:
        digest = hashlib.sha256(file).hexdigest()
        assert await desktop.call("workshop", "digest", content=content) == [digest]


# Each with the relay's flags. One that gains by a flag is listed again, with it.
JOBS = [
    (attachment, ""),
    (screenshot, ""),
    (conversion, ""),
    (notebook, ""),
    (notebook, "--embedded"),
    (large_json, ""),
    (large_json, "--max-text 20KiB"),
    (long_page, ""),
    (download, ""),
]


def notebook_with_plots() -> str:
    plots = [base64.b64encode(png(seed, 10_000)).decode() for seed in (1, 2)]
    cells = [
        {"cell_type": "markdown", "source": [f"![Größe](data:image/png;base64,{plots[0]})"]},
        {"cell_type": "code", "outputs": [{"data": {"image/png": plots[1] + "\n"}}]},
    ]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1) + "\n"


def png(seed: int, size: int) -> bytes:
    return b"\x89PNG\r\n\x1a\n" + random.Random(seed).randbytes(size)


def pdf(text: str, size: int) -> bytes:
    """One page of text, and a stream of noise that nothing refers to."""

    def stream(data: bytes) -> bytes:
        return b"<</Length %d>>stream\n%s\nendstream" % (len(data), data)

    font = b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 100]/Contents 4 0 R%s>>" % font,
        stream(b"BT /F 12 Tf 20 50 Td (%s) Tj ET" % text.encode()),
        stream(random.Random(size).randbytes(size)),
    ]
    file, table = b"%PDF-1.4\n", b"xref\n0 6\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return file + table + b"trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(file)
