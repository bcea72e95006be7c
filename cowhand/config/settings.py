"""The operator's settings, from COWHAND_* variables. docs/settings.md describes each."""

import codecs
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from dotenv import dotenv_values, load_dotenv
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cowhand.errors import Misconfigured

APP_FILE, KEY_FILE, MODEL_FILE = "app.env", "app.pem", "model.env"
CREDENTIAL_PATHS = ("DOCKER_CERT_PATH", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE")


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Words = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Price(BaseModel, extra="forbid"):
    """Dollars per million tokens, and the limits of a model that has smaller ones than Claude."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float = Field(ge=0)
    long_prompt_tokens: int | None = None
    long_prompt_factor: float = 1
    window: PositiveInt | None = None
    max_output: PositiveInt | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="COWHAND_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".cowhand")
    host: str = "127.0.0.1"
    port: Port = 8080
    internal_port: Port | None = None
    public_url: str | None = None
    gateway_url: Words = ["http://127.0.0.1:8081"]
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None

    github_url: str = "https://github.com"
    github_api_url: str | None = None
    app_id: str | None = None
    private_key_file: Path | None = None
    webhook_secret: SecretStr | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    api_key: SecretStr | None = None
    vault_key_file: Path | None = None
    poll_seconds: PositiveFloat = 15
    retention_days: PositiveFloat | None = None
    catch_up_seconds: PositiveFloat = 60
    checks_grace_seconds: PositiveFloat = 120
    checks_wait_seconds: PositiveFloat = 7200
    proof_seconds: PositiveFloat = 120
    git_cache_mb: PositiveInt = 20_000

    allowed_owners: Words = []
    allowed_repositories: Words = []
    allowed_teams: Words = []
    allowed_hosts: Words | None = None
    private_hosts: Words = []
    protected_paths: Words = [".github/", "/CODEOWNERS", "/docs/CODEOWNERS"]
    workflows: Literal["refuse", "hold"] = "refuse"
    hold: Literal["outsiders", "always", "never"] = "outsiders"

    model: str = "claude-opus-5-6"
    model_provider: Literal["anthropic", "bedrock", "vertex", "foundry"] = "anthropic"
    model_idle_seconds: PositiveFloat = 1500  # the API sends nothing of a tool's argument until it is whole
    context_window: PositiveInt = 1_000_000
    prices: dict[str, Price] = {}
    budget: PositiveFloat = 10
    max_budget: PositiveFloat = 100
    setup_budget: float = Field(2, ge=0, allow_inf_nan=False)
    installation_daily_cap: PositiveFloat = 100
    installation_monthly_cap: PositiveFloat | None = None
    repository_daily_cap: PositiveFloat | None = None
    repository_monthly_cap: PositiveFloat | None = None
    person_daily_cap: PositiveFloat | None = None
    person_monthly_cap: PositiveFloat | None = None

    worker_sessions: PositiveInt = 16
    repository_sessions: PositiveInt = 8
    lease_seconds: PositiveFloat = 10

    sandbox: Literal["docker", "bubblewrap"] | None = None
    sandbox_image: str | None = None
    sandbox_memory_mb: PositiveInt = 4096
    sandbox_cpus: PositiveFloat = 2
    sandbox_processes: PositiveInt = 1024
    sandbox_disk_mb: PositiveInt = 20_000
    sandbox_idle_seconds: PositiveFloat = 900
    sandbox_env: dict[str, str] = {}
    conda_channel: str = "conda-forge"
    tool_cache: Path | None = None
    tool_cache_mb: PositiveInt = 10_000
    idle_sandboxes: PositiveInt = 16
    free_disk_mb: int = Field(1000, ge=0)
    waiting_sandboxes: int = Field(4, ge=0)
    snapshots: PositiveInt = 50
    checkpoint_mb: PositiveInt = 50
    hand_key: SecretStr | None = None
    hand_patience_seconds: PositiveFloat = 60
    ca_file: Path | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _ignore_case_of_choices(cls, value: object, info: ValidationInfo) -> object:
        is_choice = "Literal" in str(cls.model_fields[info.field_name or ""].annotation)
        return value.strip().lower() if is_choice and isinstance(value, str) else value

    @field_validator("public_url", "github_url", "github_api_url")
    @classmethod
    def _require_scheme(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/]\S*", url.strip(), re.IGNORECASE):
            raise ValueError("it has to start with https:// or http://")
        return url and url.strip()

    def address_for_browsers(self, listening_at: str) -> str:
        local = listening_at.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        return (self.public_url or local).rstrip("/")

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.home / 'cowhand.db'}"

    @property
    def vault_key(self) -> Path:
        return (self.vault_key_file or self.home / "vault.key").expanduser()

    @property
    def private_paths(self) -> list[Path]:
        """What no sandbox may see, wherever the operator has put it."""
        paths = [self.home, self.vault_key, self.private_key_file]
        paths += [Path(os.environ[name]) for name in CREDENTIAL_PATHS if os.environ.get(name)]
        if self.database.startswith("sqlite:///"):
            file = self.database.removeprefix("sqlite:///")
            paths += [Path(file + suffix) for suffix in ("", "-wal", "-shm")]
        return [path.expanduser() for path in paths if path]

    @property
    def api_url(self) -> str:
        if self.github_api_url:
            return self.github_api_url.rstrip("/")
        web = urlsplit(self.github_url)
        if web.netloc == "github.com" or web.netloc.endswith(".ghe.com"):
            return f"{web.scheme}://api.{web.netloc}"
        return f"{web.scheme}://{web.netloc}/api/v3"

    @property
    def graphql_url(self) -> str:
        return self.api_url.removesuffix("/v3") + "/graphql"

    def require(self, *names: str) -> None:
        if missing := [f"COWHAND_{name.upper()}" for name in names if not getattr(self, name)]:
            raise Misconfigured(f"Set {', '.join(missing)}. docs/settings.md says where each comes from.")


def encoding_of(path: Path) -> str:
    """PowerShell and Notepad save UTF-16, or UTF-8 with a mark."""
    data = path.read_bytes() if path.is_file() else b""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode(encoding):
            return encoding
    raise Misconfigured(f"{path} cannot be read as text. Save it as UTF-8.")


def _explain(error: ValidationError, app_file: Path | None) -> str:
    stored = [name.upper() for name in dotenv_values(app_file, encoding=encoding_of(app_file))] if app_file else []
    problems = []
    for each in error.errors():
        field, is_unknown = str(each["loc"][0]).upper(), each["type"] == "extra_forbidden"
        name = field if is_unknown and field in stored else f"COWHAND_{field}"
        place = f" in {app_file}" if name in stored and (is_unknown or not os.environ.get(name)) else ""
        problem = "there is no such setting" if is_unknown else each["msg"].removeprefix("Value error, ")
        problems.append(f"{name}{place}: {problem}")
    return "\n".join(problems)


def load_settings(with_app: bool = True, **overrides: Any) -> Settings:
    """Variables win over what setup has stored in the home directory. A worker leaves the App's keys there."""
    app_file = None
    try:
        home = Settings(**overrides).home.expanduser().resolve()
        load_dotenv(home / MODEL_FILE, interpolate=False, encoding=encoding_of(home / MODEL_FILE))
        app_file = home / APP_FILE if with_app else None
        encoding = encoding_of(app_file) if app_file else None
        settings = Settings(_env_file=app_file, _env_file_encoding=encoding, **overrides)
    except ValidationError as error:
        raise Misconfigured(_explain(error, app_file)) from None
    except ValueError as error:
        raise Misconfigured(f"{error}: it must be JSON.") from None
    settings.home = home
    settings.github_url = settings.github_url.rstrip("/")
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return settings
