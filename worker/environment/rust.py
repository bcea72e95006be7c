"""Cargo."""

from worker.environment.project import Project


def plan_rust(project: Project) -> None:
    plan = project.plan
    plan.image = "rust:1-bookworm"
    plan.env["CARGO_HOME"] = "$HOME/.cargo"
    plan.agent_env["CARGO_NET_OFFLINE"] = "true"
    if project.has_images:
        plan.path.append("/usr/local/cargo/bin")
        plan.env["RUSTUP_HOME"] = "/usr/local/rustup"
        names = ("rust-toolchain", "rust-toolchain.toml")
        if project.has(*names) or any(name in project.paths for name in names):
            # The image's own toolchains are under /usr, which may be read-only.
            plan.env["RUSTUP_HOME"] = "$HOME/.rustup"
            project.run("rustup toolchain install --no-self-update")
    project.hide_from_git("Cargo.lock")
    project.run("cargo fetch --locked" if project.has("Cargo.lock") else "cargo fetch")
    plan.notes.append(f"Rust project in {project.place}: setup fetches its crates.")
