# Wraps the cargo build, and installs the results with their own copy of libtorch.
project('lipread', version: '0.1.0', license: 'Apache-2.0', meson_version: '>= 0.60')

gstreamer = dependency('gstreamer-1.0', version: '>= 1.22')
dependency('gstreamer-video-1.0', version: '>= 1.22')
dependency('gstreamer-app-1.0', version: '>= 1.22')
dependency('pangocairo')
cargo = find_program('cargo')
find_program('patchelf')

prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
libdir = prefix / get_option('libdir')
if get_option('plugindir') != ''
  plugindir = prefix / get_option('plugindir')
elif prefix in ['/usr', '/usr/local']
  # A distribution's GStreamer does not search /usr/local.
  plugindir = gstreamer.get_variable(pkgconfig: 'pluginsdir')
elif prefix == import('fs').expanduser('~/.local')
  plugindir = prefix / 'share/gstreamer-1.0/plugins'
else
  plugindir = libdir / 'gstreamer-1.0'
  message('GStreamer will find the plugin with GST_PLUGIN_PATH=' + plugindir)
endif

custom_target(
  'stage',
  output: ['lipread-train', 'lipread-subtitle', 'libgstlipread.so', 'lipread'],
  command: [find_program('scripts/stage.sh'), '@OUTDIR@', bindir, plugindir, libdir],
  env: {'CARGO': cargo.full_path(), 'CUDA': get_option('cuda') ? '1' : ''},
  build_always_stale: true,
  console: true,
  install: true,
  install_dir: [bindir, bindir, plugindir, libdir],
)
