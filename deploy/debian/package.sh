#!/usr/bin/env bash
# package.sh BUILD FOLDER: packs a finished build into a .deb in FOLDER, and prints its path.
set -euo pipefail
umask 022
here=$(dirname "$(readlink -f "$0")") build=$(readlink -f "$1") folder=$(readlink -f "$2")
version=$("$build/bin/torpor" --version | cut -d ' ' -f 2)
package=$folder/torpor_${version}_$(dpkg --print-architecture).deb

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
root=debian/torpor
mkdir -p $root/DEBIAN $root/etc/torpor
cp "$here/control" debian/
cat >debian/changelog <<END
torpor ($version) bookworm; urgency=medium

  * Torpor $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -R -r "$build/bin/torpor")
END

rm -f "$build/install_manifest.txt" # An earlier one may be root's.
DESTDIR=$work/$root cmake --install "$build" --prefix /usr --strip >/dev/null
mv $root/usr/share/torpor/samples $root/etc/torpor/
cp debian/changelog $root/usr/share/doc/torpor/
gzip -9n $root/usr/share/man/*/* $root/usr/share/doc/torpor/changelog
install -D -m 644 "$here/lintian-overrides" $root/usr/share/lintian/overrides/torpor

install "$here"/{postinst,prerm,postrm} $root/DEBIAN/
find $root/etc -type f -printf '/etc/%P\n' | sort >$root/DEBIAN/conffiles
(cd $root && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-shlibdeps --warnings=0 $root/usr/libexec/torpor/torpor{,-bridge,-full,-node,-scheduler}
# Record the statically linked libraries, so that an update of one shows that the package needs a new build.
sources=$(dpkg-query -W -f '${source:Package} (= ${source:Version}), ' libabsl-dev libc6-dev libgrpc-dev libre2-dev)
dpkg-gencontrol -P$root -DStatic-Built-Using="${sources%, }"
dpkg-deb --root-owner-group -z1 --build $root "$package" >/dev/null
echo "$package"
