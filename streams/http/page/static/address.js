// The page's address, which holds all that it shows: the cluster, the list's filter and page, and what is open.

const FIELDS = ["cluster", "user", "partition", "state", "page", "job", "workflow"];

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The present address with these changes. A field that is empty is left out. */
export function hrefOf(changes) {
  const fields = { ...address(), ...changes };
  return `#${new URLSearchParams(FIELDS.filter((name) => fields[name]).map((name) => [name, fields[name]]))}`;
}

/** An array's id is a `job`'s too, as it is to the scheduler. */
export const opening = (kind, id) => ({ job: null, workflow: null, [kind === "workflow" ? kind : "job"]: id });

export function go(changes) {
  location.hash = hrefOf(changes);
}

/** Change the address with no step in the browser's history, and no refresh. */
export const rewrite = (changes) => history.replaceState(null, "", hrefOf(changes));
