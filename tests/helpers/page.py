"""A dashboard as a browser would know it: from the kernel's messages, and with its own sent back."""

import contextlib
import html
import json
import queue
import re
import time
import uuid

WIDGET = "application/vnd.jupyter.widget-view+json"


def words(markup):
    """What a reader sees of some HTML."""
    spaced = re.sub(r"</(td|th|p|div|pre)>|<br>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


class Page:
    def __init__(self, kernel, code, interactive=True):
        """Run a cell that shows one dashboard. With `interactive=None`, do not wait for its end."""
        self.kernel, self.models, self.wishes = kernel, {}, {}
        self.first = self._seen = len(kernel.messages)
        self.root = self.summary = None
        if interactive is None:
            self.request = kernel.start(code)
        else:
            self.reply = kernel.run(code, interactive)
        self.until(lambda: self.root and self.summary)

    def listen(self, seconds=0.02):
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                self.kernel.messages.append(self.kernel.client.get_iopub_msg(timeout=left))
        for message in self.kernel.messages[self._seen :]:
            self._apply(message["msg_type"], message["content"])
        self._seen = len(self.kernel.messages)

    def _apply(self, kind, content):
        data = content.get("data", {})
        if kind in ("comm_open", "comm_msg") and "state" in data:
            parts = {k[3:]: json.loads(v) for k, v in data["state"].items() if k.startswith("gj:")}
            self.models.setdefault(content["comm_id"], {"answered": set()}).update(parts)
            self.models[content["comm_id"]]["answered"].add(parts.get("pulse", {}).get("answers"))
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
            assert time.monotonic() < deadline, (
                f"never held in: {self.models.get(self.root)!s:.6000}"
            )
        return value

    def __getitem__(self, name):
        return self.models[self.root].get(name) or {}

    def has(self, **counts):
        self.until(lambda: dict(self["head"]["counts"]) == counts)

    def says(self, text):
        self.until(lambda: any(text in each for _, each in self["head"]["notices"]))

    def rows(self):
        """By job, with its cells' labels and its values by name."""
        chunks = [self[f"rows/{n}"] for n in range(40)] + [self["running"]]
        return {
            row["job"]: row
            | {
                "cells": [cell and cell[0] for cell in row["cells"]],
                "values": dict(zip(chunk["names"], row["values"], strict=False)),
            }
            for chunk in filter(None, chunks)
            for row in chunk["rows"]
        }

    def of(self, kind, job):
        part = self[f"{kind}/{self['followed'].get('slots', {}).get(str(job))}"]
        return part if part.get("job") == job else {}

    def log(self, job):
        return [text for _, _, text in self.of("log", job).get("lines", [])]

    def send(self, have=None, **content):
        have = self["pulse"]["reached"] if have is None else have
        content |= {"id": uuid.uuid4().hex, "have": have}
        message = {"comm_id": self.root, "data": {"method": "custom", "content": content}}
        self.kernel.client.shell_channel.send(self.kernel.client.session.msg("comm_msg", message))
        return content["id"]

    def answered(self, request):
        self.until(lambda: request in self["answered"])

    def wish(self, **wishes):
        self.wishes |= wishes
        self.answered(self.send(pageState=self.wishes))

    def act(self, action, argument=None):
        self.answered(self.send(action=action, argument=argument, at=time.time()))

    def traffic(self):
        """Every update that the kernel has sent since this page's cell began."""
        kinds = ("comm_msg", "update_display_data")
        return [each for each in self.kernel.messages[self.first :] if each["msg_type"] in kinds]

    def most_in_a_second(self):
        times = sorted(each["header"]["date"].timestamp() for each in self.traffic())
        return max(sum(start <= other < start + 1 for other in times) for start in times)
