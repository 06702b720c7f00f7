// Talking to the server.

export class Refusal extends Error {}

export async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error = "The server failed. Its terminal says why." } = await response.json().catch(() => ({}));
  // Only a refusal is final. After any other failure, the same request may yet work.
  throw new ([400, 413].includes(response.status) ? Refusal : Error)(error);
}

export const get = async (path, query = {}) =>
  (await request(`${path}?${new URLSearchParams(query)}`)).json();

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}
