# Sourced by the run scripts. `need NAME...` makes tools and libraries available: it uses what is installed, else
# conda-forge (into .deps/) if micromamba or conda is there, else apt. GATHERFUSE_DEPS=conda or =apt forces one.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
conda_prefix=$root/.deps/conda
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

say() { echo "$*" >&2; }
has() { command -v "$1" >/dev/null; }

has_header() {
    local header
    for header; do
        printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$header" | "${CXX:-c++}" ${CXXFLAGS:-} -E -x c++ - >/dev/null 2>&1 && return
    done
    return 1
}

# name: how to tell that it is there | Debian's packages | conda-forge's
describe() {
    case $1 in
        core) echo 'has meson && has ninja && has pkg-config && has_header xtensor/xtensor.hpp xtensor/containers/xtensor.hpp && has_header xsimd/xsimd.hpp && has_header boost/hana.hpp|meson ninja-build pkg-config libxtensor-dev libxsimd-dev libboost-dev|meson ninja pkg-config xtensor=0.27 xsimd=13 libboost-headers' ;;
        eigen) echo 'has_header eigen3/Eigen/Core|libeigen3-dev|eigen' ;;
        tests) echo 'has python3 && has_header catch2/catch.hpp catch2/catch_all.hpp && has_header nlohmann/json.hpp && has_header dlpack/dlpack.h && has_header oneapi/tbb.h|python3 catch2 nlohmann-json3-dev libdlpack-dev libtbb-dev|catch2=3 nlohmann_json dlpack tbb-devel' ;;
        bench) echo 'has python3 && has_header benchmark/benchmark.h|python3 libbenchmark-dev|benchmark' ;;
        mpi) echo 'has mpirun && has mpic++|libopenmpi-dev openmpi-bin|openmpi' ;;
        petsc) echo 'pkg-config --exists PETSc|libpetsc-real-dev|petsc' ;;
    esac
}

apt_install() {
    local package missing=() sudo=()
    for package; do dpkg -s "$package" >/dev/null 2>&1 || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    has apt-get || { say "Please install the equivalents of Debian's ${missing[*]}."; exit 1; }
    ((EUID == 0)) || sudo=(sudo)
    say "Installing with apt: ${missing[*]}"
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_install PREFIX PACKAGE...
conda_install() {
    local prefix=$1 package missing=() verb=install
    shift
    for package; do compgen -G "$prefix/conda-meta/${package%%[=<>]*}-[0-9]*.json" >/dev/null || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    [[ -n $conda ]] || { say "${missing[*]} must come from conda-forge; please install micromamba or conda."; return 1; }
    [[ -d $prefix/conda-meta ]] || verb=create
    say "Installing from conda-forge into $prefix: ${missing[*]}"
    "$conda" "$verb" -y -q -p "$prefix" --override-channels -c conda-forge "${missing[@]}" >&2
}

need() {
    local name probe debian forge for_apt=() for_conda=() complete=yes
    has "${CXX:-c++}" || apt_install g++
    for name; do
        IFS='|' read -r probe debian forge <<<"$(describe "$name")"
        read -ra for_conda <<<"${for_conda[*]} $forge"
        if ! eval "$probe"; then
            complete=no
            read -ra for_apt <<<"${for_apt[*]} $debian"
        fi
    done
    origin=${GATHERFUSE_DEPS:-$([[ $complete == no && -n $conda ]] && echo conda || echo apt)}
    if [[ $origin == conda ]]; then
        # All of them, because the two generations of xtensor and xsimd do not mix.
        conda_install "$conda_prefix" "${for_conda[@]}"
        export PATH=$conda_prefix/bin:$PATH
        export PKG_CONFIG_PATH=$conda_prefix/lib/pkgconfig:$conda_prefix/share/pkgconfig
        export CXXFLAGS="-isystem $conda_prefix/include ${CXXFLAGS:-}"
        export LDFLAGS="-L$conda_prefix/lib -Wl,-rpath,$conda_prefix/lib ${LDFLAGS:-}"
    elif [[ $complete == no ]]; then
        apt_install "${for_apt[@]}"
    fi
}

# configure NAME MESON_OPTION...: sets $build, and sets it up afresh whenever the settings have changed.
configure() {
    build=${GATHERFUSE_BUILD:-$root/build/$1}
    shift
    local settings="$origin ${CXX:-} ${CXXFLAGS:-} $*" log
    [[ -f $build/settings && $(<"$build/settings") == "$settings" ]] && return
    [[ ! -d $build/meson-private ]] || rm -rf "$build"
    log=$(meson setup "$build" "$root" "$@" 2>&1) || { say "$log"; exit 1; }
    echo "$settings" >"$build/settings"
}

# One job a core: each takes up to 3.5 GB.
compile() { ninja -C "$build" -j "$(nproc)" -k 0 "$@" >&2; }

# For Open MPI, which refuses these by default; MPICH ignores them.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
