# Meson would otherwise turn on the standard library's assertions too, which slow the contenders unequally.
unchecked = ['b_ndebug=true']
benchmarking = [gatherfuse_dep, eigen, dependency('benchmark', include_type: 'system')]
harness = files('harness.cpp', 'memory.cpp')
suite = files('suite_gather.cpp', 'suite_scatter.cpp')
timing = static_library('timing', harness, override_options: unchecked, dependencies: [developing, benchmarking])

foreach name, sources : {'cases': [suite, 'sweep.cpp'], 'gradients': ['gradients.cpp', 'gat.cpp'], 'jobs': 'jobs.cpp', 'kernels': 'kernels.cpp'}
  executable(name, sources, link_whole: timing, override_options: unchecked, dependencies: [developing, benchmarking])
endforeach
executable('forms', 'forms.cpp', override_options: unchecked, dependencies: developing)
executable('portable', harness, suite, dependencies: benchmarking, override_options: unchecked + ['optimization=2'], build_by_default: false)

petsc = dependency('PETSc', include_type: 'system', required: get_option('mpi'), disabler: true)
executable('exchange', 'exchange.cpp', 'memory.cpp', override_options: unchecked, dependencies: [developing, mpi, petsc])
