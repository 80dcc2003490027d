"""Execute a notebook without changing its file, and print what its cells print or return."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

path = Path(sys.argv[1])
notebook = nbformat.read(path, as_version=4)
client = NotebookClient(notebook, resources={"metadata": {"path": path.parent}})
client.km = client.create_kernel_manager()
client.km.kernel_spec.argv[0] = sys.executable
client.execute(cleanup_kc=True)
for cell in notebook.cells:
    for output in cell.get("outputs", []):
        if output.output_type == "stream":
            print(output.text, end="")
        elif output.output_type == "execute_result":
            print(output.data["text/plain"], end="\n\n")
