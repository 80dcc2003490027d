// Keeping the plain view current after a reload, when JupyterLab has forgotten where its updates go.

/**
 * Put a new version into the notebook's model. Returns whether this front end allows that.
 * @param {any} widget the model beneath anywidget's
 * @param {string} id the class of the plain view
 * @param {Record<string, string>} data its MIME bundle
 */
export function savePlain(widget, id, data) {
  for (const { outputs } of widget?.widget_manager?.context?.model?.cells ?? []) {
    for (let at = 0; at < (outputs?.length ?? 0); at++) {
      const html = `${outputs.get(at).data["text/html"]}`;
      if (!html.includes(`class="${id}`)) continue;
      if (html !== data["text/html"]) {
        outputs.set(at, { output_type: "display_data", data, metadata: {} });
      }
      return true;
    }
  }
  return false;
}
