# Sourced by the other scripts. It finds or installs the servers, and leaves KUBEBUILDER_ASSETS empty if it cannot.

kubernetes=1.34.3
mkdir -p "${CARGO_TARGET_DIR:-target}"
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)

have() { command -v "$1" >/dev/null; }
has_servers() { [[ -x $1/etcd && -x $1/kube-apiserver ]]; }

from_micromamba() {
    local prefix=$target/kubernetes-$kubernetes
    # The mark tells a finished installation from an interrupted one.
    if [[ ! -e $prefix/.installed ]]; then
        have micromamba || return
        echo "Installing Kubernetes $kubernetes in $prefix" >&2
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
            "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd=3.4.16 kubernetes-helm=4.2.0 kustomize=5.8.1 >&2 || return
        touch "$prefix/.installed"
    fi
    echo "$prefix/bin"
}

from_setup_envtest() {
    have setup-envtest && setup-envtest use "${kubernetes%.*}.x" --bin-dir "$target/envtest" -p path
}

is_old_etcd() { [[ $("$1" --version) == "etcd Version: 3.4."* ]]; }

build_etcd() {
    local version
    version=$(sed -n 's|^require go.etcd.io/etcd/server/v3 v||p' scripts/etcd/go.mod)
    local program=$target/etcd-$version/etcd
    if [[ ! -x $program ]]; then
        have go || return
        echo "Building etcd $version in ${program%/*}" >&2
        go -C scripts/etcd build -o "$program.partial" . >&2 && mv "$program.partial" "$program" || return
    fi
    echo "$program"
}

if [[ -z ${KUBEBUILDER_ASSETS:-} ]]; then
    KUBEBUILDER_ASSETS=$(from_micromamba || from_setup_envtest || true)
fi
