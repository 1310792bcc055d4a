// Signing in gives the browser a new CSRF token, which outdates the token in the pages of its other tabs.
// So a page takes the token from the cookie before it sends a form or a file, as Dash's own requests do.
(() => {
  function refreshToken() {
    const field = document.querySelector("[name=csrfmiddlewaretoken]");
    const token = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
    if (field && token) field.value = token;
  }

  for (const type of ["submit", "click", "drop"]) {
    document.addEventListener(type, refreshToken, { capture: true });
  }
})();
