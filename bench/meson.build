benchmarking = [gatherfuse_dep, eigen, dependency('benchmark', include_type: 'system')]
harness = files('harness.cpp', 'memory.cpp')
suite = files('suite_gather.cpp', 'suite_scatter.cpp')
timing = static_library('timing', harness, cpp_args: '-DNDEBUG', dependencies: [developing, benchmarking])

foreach name, sources : {'cases': [suite, 'sweep.cpp'], 'gradients': ['gradients.cpp', 'gat.cpp'], 'jobs': 'jobs.cpp', 'kernels': 'kernels.cpp'}
  executable(name, sources, link_whole: timing, cpp_args: '-DNDEBUG', dependencies: [developing, benchmarking])
endforeach
executable('forms', 'forms.cpp', cpp_args: '-DNDEBUG', dependencies: developing)
executable('portable', harness, suite, cpp_args: '-DNDEBUG', dependencies: benchmarking, override_options: ['optimization=2'], build_by_default: false)

petsc = dependency('PETSc', include_type: 'system', required: get_option('mpi'), disabler: true)
executable('exchange', 'exchange.cpp', 'memory.cpp', dependencies: [developing, mpi, petsc])
