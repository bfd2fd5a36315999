// The address after # holds all that the reader has chosen, and the page is drawn from it alone.
// So a link, Back, Forward and a reload all show the same. Names of the second suite end in 2, and so on.

/** @param {number} place */
export function addressOf(place) {
  const suffix = place ? String(place + 1) : "";
  const read = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
  return {
    /** @param {string} name */
    get: (name) => read().get(name + suffix),
    /** @param {string} name */
    all: (name) => read().getAll(name + suffix),
    /** @param {Record<string, string | number | string[] | null>} changes */
    set(changes, { replace = false } = {}) {
      const values = read();
      for (const [name, value] of Object.entries(changes)) {
        values.delete(name + suffix);
        for (const each of [value ?? []].flat()) values.append(name + suffix, String(each));
      }
      history[replace ? "replaceState" : "pushState"](null, "", `#${values}`);
      dispatchEvent(new Event("hashchange"));
    },
  };
}
