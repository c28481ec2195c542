# scripts/package defines package_version and tree. The payload and its digests are ones that rpm 4.11 reads.
%define _binary_payload w9.gzdio
%define _binary_filedigest_algorithm 8
%define _build_id_links none
%define _buildhost localhost
%define __os_install_post %{nil}

Name: node53
Version: %{package_version}
Release: 1
Summary: Diagnosis of cluster DNS on a Kubernetes node
License: Apache-2.0
Group: System Environment/Daemons
Packager: The node53 project

%description
A daemon that says why cluster DNS is broken on this Kubernetes node, or is
about to be, and whether the node is really rootless. It answers on a local
HTTP endpoint and in annotations of the Node.

%install
cp -a %{tree}/. %{buildroot}/

%post
if [ "$1" -eq 1 ]; then
  systemctl daemon-reload >/dev/null 2>&1 || :
  systemctl preset node53.service >/dev/null 2>&1 || :
fi

%preun
if [ "$1" -eq 0 ]; then
  systemctl stop node53.service >/dev/null 2>&1 || :
  systemctl disable node53.service >/dev/null 2>&1 || :
  # 64 is a config file that is not valid, which may be why the package is being removed.
  node53 unpublish || { [ $? = 64 ] && node53 unpublish --config /dev/null; } ||
    echo "node53: the Node may still have node53's annotations and its conditions" >&2
fi

%postun
systemctl daemon-reload >/dev/null 2>&1 || :
if [ "$1" -ge 1 ]; then
  systemctl try-restart node53.service >/dev/null 2>&1 || :
else
  find /var/log/node53 -xdev -delete 2>/dev/null || :
fi

%files
/usr/bin/node53
/usr/bin/kubectl-node53
/usr/lib/systemd/system/node53.service
%dir /etc/node53
%config(noreplace) /etc/node53/config.toml
%doc /usr/share/doc/node53
%doc /usr/share/man/man1/*
/usr/share/bash-completion/completions/node53
/usr/share/fish/vendor_completions.d/node53.fish
/usr/share/zsh/site-functions/_node53

%changelog
* Fri Dec 25 2026 The node53 project - 0.1.0-1
- Package node53 0.1.0.
