"""What the download buttons link to. Streamlit's own buttons lose a click that comes during a redraw."""

import io
from collections.abc import Mapping
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from kvlab import KvlabError
from kvlab.errors import check_names
from kvlab_app.runs import find_run, read_run, results_folder
from kvlab_experiments.results.archive import pack
from kvlab_experiments.viewer import Page
from kvlab_experiments.viewer.recording import of_run


def serve(request: Request) -> Response:
    try:
        name, content = _make(request.path_params["what"], request.query_params)
    except (KvlabError, OSError, ValueError) as error:
        return PlainTextResponse(str(error), 404)
    headers = {
        "Content-Disposition": f"attachment; filename*=utf-8''{quote(name)}",
        "Cache-Control": "no-store",
    }
    return Response(content, headers=headers, media_type="application/octet-stream")


def _make(what: str, query: Mapping[str, str]) -> tuple[str, bytes]:
    folder = find_run(query.get("run"))
    if what == "archive":
        pack(folder, file := io.BytesIO())
        return f"{folder.run_id}.zip", file.getvalue()
    if what == "page":
        step = int(query.get("step", "0"))
        page = Page.of(of_run(read_run(folder)), step, query.get("select", ""))
        return f"{folder.run_id}-step-{step}.html", page.html.encode(errors="replace")
    tables = {
        path.name: path for path in (results_folder() / "runs.csv", folder.requests_file, folder.steps_file)
    }
    check_names("download", [what], ["archive", "page", *tables])
    return what, tables[what].read_bytes()
