# Builds this crate for AArch64. The test scripts source it.

triple=aarch64-unknown-linux-gnu
cache=${XDG_CACHE_HOME:-$HOME/.cache}/cranelift-scalable

# Unpacks Debian's Rust compiler and its AArch64 standard library into $1, installing nothing.
unpack_debian_rust() {
    local work=$1.partial
    rm -rf "$work"
    mkdir -p "$work/debs"
    (
        cd "$work/debs" || exit
        for arch in "$(dpkg --print-architecture)" arm64; do
            mkdir -p "$work/$arch/partial"
            local apt=(-qq "-oAPT::Architecture=$arch" "-oAPT::Architectures=$arch"
                "-oDir::State::Lists=$work/$arch" -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache=
                -oDir::State::status=/dev/null "-oAPT::Sandbox::User=$(id -un)")
            # Some sources may lack the architecture.
            apt-get "${apt[@]}" update || true
            local packages=(libstd-rust-web-dev)
            if [[ $arch != arm64 ]]; then
                # The name of the compiler's shared library holds its version.
                packages+=(rustc-web "$(apt-cache "${apt[@]}" show --no-all-versions libstd-rust-web-dev |
                    grep -o -m1 'libstd-rust-web-[0-9][0-9.]*')")
            fi
            apt-get "${apt[@]}" download "${packages[@]}" || exit
        done
        for deb in *.deb; do dpkg -x "$deb" "$work/root" || exit; done
    ) && mv "$work/root" "$1" && rm -rf "$work"
}

# Makes cargo use a compiler that has the standard library for $triple.
find_cross_compiler() {
    [[ -d $(rustc --print target-libdir --target $triple) ]] && return
    if [[ ! -d $cache/rust ]]; then
        if ! { command -v apt-get > /dev/null && unpack_debian_rust "$cache/rust"; }; then
            echo "error: this test needs Rust for AArch64: run 'rustup target add $triple'" >&2
            exit 1
        fi
    fi
    export RUSTC=$cache/rust/usr/bin/rustc
    export LD_LIBRARY_PATH=$cache/rust/usr/lib/$(cc -dumpmachine):$cache/rust/usr/lib
}

# cross_cargo COMMAND ARG...: runs a cargo command for $triple, without the default features.
cross_cargo() {
    find_cross_compiler
    # These programs compile few functions, so optimizing the compiler would cost more than it saves.
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
        cargo "$1" --locked --no-default-features --target $triple --target-dir "$cache/target" \
        --config profile.dev.debug=false --config profile.dev.incremental=false \
        --config profile.dev.package.cranelift-codegen.opt-level=0 \
        --config profile.dev.package.cranelift-isle.opt-level=0 \
        --config profile.dev.package.regalloc2.opt-level=0 "${@:2}"
}
