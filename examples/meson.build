# The tests build these as one program, and each of the others by itself.
plain_examples = []
separate_examples = []
foreach name : ['tour', 'pagerank', 'poisson', 'plasma', 'attention', 'kmeans', 'experts', 'npy', 'gat', 'decode', 'recommender', 'molecules']
  executable(name, name + '.cpp', dependencies: developing)
  plain_examples += files(name + '.cpp')
endforeach
if eigen.found()
  executable('gcn', 'gcn.cpp', dependencies: [developing, eigen])
  plain_examples += files('gcn.cpp')
endif
if mpi.found()
  separate_examples += executable('pagerank_mpi', 'pagerank_mpi.cpp', dependencies: [developing, mpi])
endif

libtorch = get_option('libtorch')
if libtorch != ''
  separate_examples += executable('libtorch', 'libtorch.cpp',
    cpp_args: ['-idirafter', libtorch / 'include', '-idirafter', libtorch / 'include/torch/csrc/api/include'],
    link_args: ['-L' + libtorch / 'lib', '-Wl,-rpath,' + libtorch / 'lib', '-ltorch_cpu', '-lc10', '-Wl,--allow-shlib-undefined'],
    dependencies: developing)
endif
