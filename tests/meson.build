catch2 = dependency('catch2-with-main', include_type: 'system', required: false)
if not catch2.found()
  catch2 = declare_dependency()  # version 2 is one header, and support/main.cpp supplies its main
endif
python = find_program('python3')
sanitized = get_option('b_sanitize') != 'none' or '-fsanitize' in ' '.join(get_option('cpp_args'))
# Tests of the loops' own bits are always optimised, since that is when compilers change bits.
optimised = get_option('optimization') == '0' and not sanitized ? ['optimization=1'] : []
# Most of the tests' time would go into the reference and its allocations, if those were not optimised.
reference = static_library('reference', 'support/reference.cpp', dependencies: [developing, catch2], override_options: ['optimization=2'])
testing = declare_dependency(
  link_whole: [static_library('support', 'support/main.cpp', dependencies: [developing, catch2], override_options: ['optimization=0']), reference],
  dependencies: [developing, catch2, dependency('threads')])
allocations = static_library('allocations', 'support/allocations.cpp', override_options: ['optimization=2'])

# oneTBB is not built with the sanitizers, which would report its synchronisation as races.
tbb = dependency('tbb', include_type: 'system', required: false)
tbb = tbb.found() and not sanitized ? declare_dependency(dependencies: tbb, compile_args: '-DGATHERFUSE_TEST_TBB') : []

# Several files are compiled as one, so that the headers and the loops that they have in common are compiled once.
together = ['unity=on', 'unity_size=16']

joined_source = custom_target('joined_source', input: plain_examples, output: 'joined_examples.cpp', command: [python, files('join_programs.py'), '@OUTPUT@', '@INPUT@'])
joined_examples = executable('joined_examples', joined_source, include_directories: '../examples', dependencies: [developing, eigen])
example_programs = [joined_examples] + separate_examples

# The programs of the quick set, by the name of their test. The first two are the smoke set. They replace no allocator,
# which ThreadSanitizer would not allow.
quick = {
  'smoke': executable('smoke', 'worked_examples.cpp', 'operands.cpp', 'guest.cpp', dependencies: testing, override_options: together),
  'threads': executable('threads', 'threads.cpp', 'key_patterns.cpp', dependencies: [testing, tbb], override_options: together + optimised),
}

# Each file can also be built and run by itself.
groups = {
  'values': [['elementwise', 'errors', 'vocabulary', 'xtensor_forms', 'interop', 'readers', 'properties'], []],
  'planning': [['fusion', 'programs', 'spliced_formulas', 'differential'], []],
  'gradients': [['gradient_rules', 'gradient_indexing', 'large_gradients', 'one_value'], []],
  'data': [['halves', 'element_types', 'short_sorts', 'segment_totals', 'kept_rows', 'slim_lanes', 'powers', 'excluded_self', 'masks', 'shapes', 'reshaped_gathers', 'linear_indices', 'column_lists', 'in_place', 'resolved_indices', 'row_values', 'windows', 'stretches', 'nearby_columns'], []],
  'kernels': [['functions', 'loops', 'layouts', 'small_tables', 'double_folds', 'page_ends'], optimised],
  'narrow_kernels': [['short_rows', 'turned_tables', 'packed_rows', 'spaced_folds', 'short_reductions', 'strided_operands', 'weaves', 'counted_masks', 'tiles'], []],
}
foreach group, parts : groups
  sources = []
  foreach name : parts[0]
    sources += name + '.cpp'
    single = executable(name, name + '.cpp', link_whole: allocations, dependencies: [testing, eigen], override_options: parts[1], build_by_default: false)
    test(name, single, suite: 'single', timeout: 600)
  endforeach
  quick += {group: executable(group, sources, link_whole: allocations, dependencies: [testing, eigen], override_options: together + parts[1])}
endforeach

# Builds with other flags.
no_simd = host_machine.cpu_family() == 'x86_64' ? ['-U__SSE2__', '-U__SSE__'] : []
quick += {
  'fast_math': executable('fast_math', 'fast_math.cpp', cpp_args: ['-ffast-math'] + cpp.get_supported_arguments('-Wno-nan-infinity-disabled'),
    dependencies: testing, override_options: ['optimization=2']),
  'column_major': executable('column_major', 'column_major.cpp', cpp_args: '-DXTENSOR_DEFAULT_LAYOUT=xt::layout_type::column_major', dependencies: developing),
  'no_exceptions': executable('no_exceptions', 'no_exceptions.cpp', dependencies: developing, override_options: ['cpp_eh=none']),
  'foreign': executable('foreign', 'foreign.cpp', cpp_args: no_simd, dependencies: gatherfuse_dep, override_options: ['optimization=2', 'warning_level=2']),
}
# Unoptimised, so that every function is left for the linker to merge.
plain_object = static_library('plain_object', 'mixed/object.cpp', 'mixed/main.cpp', cpp_args: '-DOBJECT=plain_object',
  include_directories: '../include', dependencies: headers, override_options: together + ['optimization=0'])
tuned_object = static_library('tuned_object', 'mixed/object.cpp', cpp_args: '-DOBJECT=tuned_object', dependencies: developing, override_options: ['optimization=0'])
foreach name, order : {'mixed_plain_first': [plain_object, tuned_object], 'mixed_tuned_first': [tuned_object, plain_object]}
  quick += {name: executable(name, link_whole: order, link_args: openmp_flags, link_language: 'cpp')}
endforeach

test('large', executable('large', 'large.cpp', dependencies: testing, override_options: ['optimization=2'], build_by_default: false), suite: 'large', timeout: 1800)
add_test_setup('quick', exclude_suites: ['large', 'single'], is_default: true)
add_test_setup('all')

if get_option('conformance') != ''
  quick += {'conformance': executable('conformance_cases',
    'conformance/picks.cpp', 'conformance/scatters.cpp', 'conformance/slices.cpp', 'conformance/gradients.cpp',
    cpp_args: '-DGATHERFUSE_CONFORMANCE_DIR="@0@"'.format(get_option('conformance')), dependencies: testing, override_options: together)}
else
  # Status 77 makes Meson list it as skipped.
  test('conformance', python, args: ['-c', 'raise SystemExit(77)'])
endif

pages = files('../README.md')
foreach page : ['tutorial', 'reference', 'programs', 'rules', 'gradients', 'interop', 'porting', 'performance', 'architecture', 'mpi', 'install', 'recipes']
  pages += files('../docs' / page + '.md')
endforeach
docs = {}
foreach name : ['docs', 'docs_mpi']
  docs += {name: custom_target(name + '_source', input: pages, output: name + '.cpp', command: [python, files('docs.py'), '@OUTPUT@', '@INPUT@'])}
endforeach
quick += {'docs': executable('docs', docs['docs'], dependencies: [testing, eigen])}

programs = example_programs
foreach name, program : quick
  # The longest starts first, so that no core waits for it at the end.
  test(name, program, timeout: 900, priority: name == 'kernels' ? 1 : 0)
  programs += program
endforeach

if mpi.found()
  sharded = executable('sharded', 'mpi/sharded.cpp', docs['docs_mpi'], dependencies: [testing, mpi], override_options: together)
  programs += sharded
  # The leaks that the sanitizer would report are MPI's own. Open MPI is kept to shared memory.
  mpi_environment = ['ASAN_OPTIONS=detect_leaks=0', 'OMP_NUM_THREADS=1', 'OMPI_MCA_pml=ob1', 'OMPI_MCA_btl=self,vader']
  foreach ranks : ['1', '2', '3', '4']
    # Every rank must run the cases in one order, and Catch2 3 shuffles them by default.
    test('mpi-' + ranks, find_program('mpirun'), args: ['-np', ranks, sharded, '--order', 'decl'], env: mpi_environment, is_parallel: false, timeout: 300)
  endforeach
endif

alias_target('quick', programs)
alias_target('example_programs', example_programs)

include_flags = ['-I' + meson.project_source_root() / 'include', '-isystem' + eigen_headers]
test('compile_fail', python, args: [files('compile_fail/check.py'), cpp.cmd_array(), get_option('cpp_args'), include_flags], timeout: 900)
test('examples', python, args: [files('examples.py'), joined_examples, meson.project_build_root() / 'examples', get_option('data')], env: ['ASAN_OPTIONS=detect_leaks=0'], depends: example_programs, timeout: 900)
