# Sourced by the scripts that time real programs. It needs tclsh and libstb-dev.
drivers=$PWD/benches/programs
work=${XDG_CACHE_HOME:-$HOME/.cache}/cranelift-scalable/programs
programs=(stb zstd lz4 bzip2 sqlite)

# Unpacks the upstream sources of these packages, changing nothing in the system's lists.
fetch() {
    local apt=(-qq "-oDir::Etc::SourceList=$work/sources.list" -oDir::Etc::SourceParts=/dev/null
        "-oDir::State::Lists=$work/lists" -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache=
        "-oAPT::Sandbox::User=$(id -un)")
    local keys=/usr/share/keyrings/debian-archive-keyring.gpg
    mkdir -p lists/partial
    echo "deb-src [signed-by=$keys] http://deb.debian.org/debian bookworm main" > sources.list
    apt-get "${apt[@]}" update
    apt-get "${apt[@]}" source --download-only "$@"
    for package; do
        mkdir -p "$package"
        tar -xf "$package"_*.orig.tar.?z -C "$package" --strip-components=1
    done
}

# Runs `build NAME ARG...` in $work for each program, with the flags and sources that its driver needs.
build_programs() (
    mkdir -p "$work"
    cd "$work"
    [[ -d sqlite3 ]] || fetch libzstd lz4 bzip2 sqlite3
    [[ -f sqlite3/sqlite3.c ]] || (cd sqlite3 && ./configure -q --disable-tcl && make -s sqlite3.c > /dev/null)
    mkdir -p include && ln -sfn /usr/include/stb include/stb
    build stb -Iinclude
    build zstd -Ilibzstd/lib libzstd/lib/{common,compress,decompress}/*.c
    build lz4 -Ilz4/lib lz4/lib/lz4{,hc}.c
    build bzip2 -Ibzip2 -DBZ_NO_STDIO bzip2/{blocksort,bzlib,compress,crctable,decompress,huffman,randtable}.c
    build sqlite -Isqlite3 -DSQLITE_{OS_OTHER=1,THREADSAFE=0,TEMP_STORE=3,OMIT_LOAD_EXTENSION} sqlite3/sqlite3.c
)
