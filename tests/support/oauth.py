"""`oidc-provider-mock`, and in front of it the rules of stricter providers, which it lacks."""

import base64
import hashlib
import logging
import threading
import warnings
from operator import attrgetter
from urllib.parse import parse_qsl, urlsplit

import httpx2
from authlib.oauth2.rfc6749 import OAuth2Request
from authlib.oidc.core import OpenIDCode
from werkzeug import Request, Response
from werkzeug.serving import make_server

with warnings.catch_warnings(record=True):
    import oidc_provider_mock

# The mock reads these from the request, and Authlib 1.10 has moved them to its payload.
for _name in ("redirect_uri", "scope", "data"):
    if not hasattr(OAuth2Request, _name):
        setattr(OAuth2Request, _name, property(attrgetter(f"payload.{_name}")))
# Nor can it make an ID token there, which anyrt does not read.
OpenIDCode.process_token = lambda *_: None


class Provider:
    """It checks PKCE and revokes. With `rotates`, a refresh token is good for one use."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app = oidc_provider_mock.app()
        self._server = make_server("127.0.0.1", 0, Request.application(self._serve), threaded=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)
        self.secrets = set()  # every code, token and state so far
        self._challenges = set()
        self._current = {}  # the mock's own refresh token, by each that is still good
        self.reset()

    def reset(self):
        self.rotates, self.gives_refresh, self.is_down = False, True, False
        self.lifetime_s = 3600
        self.refreshes, self.revoked = [], []
        self.on_refresh = lambda: None

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.http.close()

    def settings(self, name="acme"):
        return f"""
[oauth.providers.{name}]
authorize_url = "{self.url}/oauth2/authorize"
token_url = "{self.url}/oauth2/token"
revoke_url = "{self.url}/revoke"
account_url = "{self.url}/userinfo"
hosts = ["{self.host}"]
required_scopes = ["openid", "email"]
client_id = "anyrt-tests"
"""

    def consent(self, address, **form):
        """Answer the consent page as a person would; gives where the browser is sent next."""
        asked = dict(parse_qsl(urlsplit(address).query))
        assert asked["code_challenge_method"] == "S256"
        self._challenges.add(asked["code_challenge"])
        back = self.http.post(address, data=form or {"sub": "ada@example.com"}).headers["location"]
        self.secrets |= {asked["state"], dict(parse_qsl(urlsplit(back).query)).get("code", back)}
        return back

    def revoke_all(self):
        self.http.post("/users/ada@example.com/revoke-tokens").raise_for_status()

    def _serve(self, request):
        request.get_data()
        form = request.form.to_dict()
        if request.path == "/revoke":
            self.revoked.append(form["token"])
            self.revoke_all()
            return Response()
        if request.path == "/echo":
            return Response(request.headers["authorization"])
        if request.path == "/closed":
            return Response(status=401)
        if request.path == "/oauth2/token":
            return Response(status=503) if self.is_down else self._token(form)
        reply = self._mock(request.method, request.full_path, form, request.headers)
        if request.path == "/userinfo" and reply.status_code >= 400:
            reply.status_code = 401  # RFC 6750 §3.1
        return reply

    def _mock(self, method, target, form, headers=()):
        client = self._app.test_client()
        kept = {k: v for k, v in headers if k.lower() == "authorization"}
        return client.open(target, method=method, data=form, headers=kept, base_url=self.url)

    def _token(self, form):
        refusal = Response('{"error": "invalid_grant"}', 400, mimetype="application/json")
        if given := form.get("refresh_token"):
            self.refreshes.append(given)
            self.on_refresh()
            if not (own := self._current.pop(given, None)):
                return refusal
            form["refresh_token"] = own
        else:
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") not in self._challenges:
                return refusal
        # The mock takes any secret, but only as basic authentication.
        login = base64.b64encode(f"{form.pop('client_id')}:any".encode()).decode()
        form.pop("client_secret", None)
        reply = self._mock("POST", "/oauth2/token", form, [("authorization", f"Basic {login}")])
        if reply.status_code == 200:
            token = reply.json | {"expires_in": self.lifetime_s}
            own = form.get("refresh_token") or token["refresh_token"]
            token.pop("refresh_token", None)
            if self.gives_refresh and (self.rotates or not given):
                given = token["refresh_token"] = f"refresh-{token['access_token'][::-1]}"
            self._current[given] = own
            self.secrets |= {token["access_token"], token.get("refresh_token", own)}
            reply.data = self._app.json.dumps(token)
        return reply
