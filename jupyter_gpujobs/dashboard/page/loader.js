/**
 * Import modules from their texts, since the Jupyter server has none of our files to serve.
 * @param {Record<string, string>} sources by file name
 * @param {string} entry
 * @returns {Promise<unknown>} the entry's default export
 */
export async function load(sources, entry) {
  /** @type {Record<string, string>} */
  const addresses = {};

  /** @type {(name: string) => string} */
  const addressOf = (name) => {
    const imports = /(?<= from ")\.\/([\w.]+)(?=";$)/gm;
    addresses[name] ??= URL.createObjectURL(
      new Blob([sources[name].replace(imports, (_, other) => addressOf(other))], {
        type: "text/javascript",
      }),
    );
    return addresses[name];
  };

  try {
    return (await import(addressOf(entry))).default;
  } finally {
    Object.values(addresses).forEach(URL.revokeObjectURL);
  }
}
