project(
  'pollux',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 0.61',
  default_options: ['buildtype=release'],
)

dpdk = dependency('libdpdk', version: '>= 22.11', method: 'pkg-config')
cargo = find_program('cargo')

dpdk_source = get_option('dpdk_source')
environment = {'CARGO': cargo.full_path()}
if dpdk_source != ''
  environment += {'DPDK_SOURCE': meson.project_source_root() / dpdk_source}
endif
if get_option('dpdk_any_patch_level')
  environment += {'DPDK_ANY_PATCH_LEVEL': 'true'}
endif
if get_option('pkg_config_path').length() > 0
  environment += {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}
endif

# The plugin stays out of DPDK's own driver directory, where it would take every card unasked.
libdir = get_option('libdir')
custom_target(
  'cargo',
  output: ['librte_net_pollux.so', 'librte_net_pollux.a', 'libpollux_sim.so', 'pollux'],
  depfile: 'cargo.d',
  command: [
    find_program('scripts/build-for-meson'),
    get_option('buildtype') == 'debug' ? 'dev' : 'release',
    '@DEPFILE@',
    '@OUTPUT@',
  ],
  env: environment,
  console: true,
  install: true,
  install_dir: [libdir, libdir, libdir, get_option('bindir')],
)

# As with DPDK's own drivers, only a static link takes this one in; a shared one loads it with -d.
import('pkgconfig').generate(
  name: 'Pollux',
  filebase: 'pollux-dpdk',
  description: 'DPDK with net_pollux, a driver for NVIDIA ConnectX cards',
  requires: ['libdpdk = ' + dpdk.version()],
  requires_private: ['libmlx5', 'libibverbs'],
  libraries_private: [
    '-L${libdir}',
    '-Wl,--require-defined=net_pollux_init',
    '-l:librte_net_pollux.a',
  ],
  variables: ['plugin=${libdir}/librte_net_pollux.so'],
  install_dir: libdir / 'pkgconfig',
)
