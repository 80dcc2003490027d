"""A dashboard as a browser would know it: from the kernel's messages, and with clicks sent back."""

import contextlib
import html
import queue
import re
import time

WIDGET = "application/vnd.jupyter.widget-view+json"


def words(markup):
    """What a reader sees of some HTML."""
    spaced = re.sub(r"</(td|th|p|div|pre)>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


class Page:
    def __init__(self, kernel, code, interactive=True):
        """Run a cell that shows one dashboard. With `interactive=None`, do not wait for its end."""
        self.kernel, self.models = kernel, {}
        self.first = self._seen = len(kernel.messages)
        self.root = self.summary = None
        if interactive is None:
            self.request = kernel.start(code)
        else:
            self.reply = kernel.run(code, interactive)
        self.until(lambda: self.root)

    def listen(self, seconds=0.02):
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                self.kernel.messages.append(self.kernel.client.get_iopub_msg(timeout=left))
        for message in self.kernel.messages[self._seen :]:
            self._apply(message["msg_type"], message["content"], message["buffers"])
        self._seen = len(self.kernel.messages)

    def _apply(self, kind, content, buffers):
        data = content.get("data", {})
        if kind in ("comm_open", "comm_msg") and "state" in data:
            binary = {
                path[0]: bytes(b) for path, b in zip(data["buffer_paths"], buffers, strict=True)
            }
            self.models.setdefault(content["comm_id"], {}).update(data["state"], **binary)
        elif kind == "display_data" and WIDGET in data:
            self.root = self.root or data[WIDGET]["model_id"]
        elif kind == "display_data" and self.summary is None and "text/html" in data:
            self.summary, self._display_id = data["text/html"], content["transient"]["display_id"]
        elif kind == "update_display_data" and self.summary:
            mine = content["transient"]["display_id"] == self._display_id
            self.summary = data["text/html"] if mine else self.summary

    def until(self, condition, timeout=90):
        deadline = time.monotonic() + timeout
        while self.listen() or not (value := condition()):
            assert time.monotonic() < deadline, f"the condition never held in: {self.text()}"
        return value

    def shows(self, text, inside="gj"):
        self.until(lambda: text in self.text(inside))

    def visible(self, inside="gj", key=None, within=False):
        """The id and state of each widget on show under the one with that class."""
        model = self.models.get(key := key or self.root, {})
        classes = model.get("_dom_classes", ["gj-hidden"])
        if "gj-hidden" not in classes:
            if within := within or inside in classes:
                yield key, model
            for child in model.get("children", ()):
                yield from self.visible(inside, child.removeprefix("IPY_MODEL_"), within)

    def html(self, inside="gj"):
        return " ".join(
            m["value"] for _, m in self.visible(inside) if m["_model_name"] == "HTMLModel"
        )

    def text(self, inside="gj"):
        return words(self.html(inside))

    def rows(self):
        rows = re.findall(r"<tr.*?</tr>", self.html("gj-table"))[1:]
        return [list(map(words, re.findall(r"<td.*?</td>", row))) for row in rows]

    def image(self):
        return next((model["value"] for _, model in self.visible("gj-chart")), None)

    def controls(self, label, inside="gj"):
        return [key for key, model in self.visible(inside) if model.get("description") == label]

    def click(self, label, nth=0, inside="gj"):
        key = self.until(lambda: self.controls(label, inside))[nth]
        self._send(key, method="custom", content={"event": "click"})

    def choose(self, label, option):
        key = self.until(lambda: self.controls(label))[0]
        self.until(lambda: option in self.models[key]["_options_labels"])
        self._update(key, index=self.models[key]["_options_labels"].index(option))

    def tick(self, label, value):
        self._update(self.until(lambda: self.controls(label))[0], value=value)

    def _update(self, key, **state):
        self._send(key, method="update", state=state, buffer_paths=[])
        self.until(lambda: state.items() <= self.models[key].items())

    def _send(self, key, **data):
        client = self.kernel.client
        client.shell_channel.send(client.session.msg("comm_msg", {"comm_id": key, "data": data}))

    def traffic(self):
        """Every update that the kernel has sent since this page's cell began."""
        kinds = ("comm_msg", "update_display_data")
        return [each for each in self.kernel.messages[self.first :] if each["msg_type"] in kinds]

    def most_in_a_second(self):
        times = sorted(each["header"]["date"].timestamp() for each in self.traffic())
        return max(sum(start <= other < start + 1 for other in times) for start in times)
