#pragma once

// Every figure that was chosen by measuring, with its reason. Sizes and strides are compared with these to pick a loop.
//
// The constants may decide the order in which a sum is taken, and so its last bits: they are the same on every machine.
// The functions at the end follow the machine's caches, and may decide no more than which of two NaNs is kept.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

#include "gatherfuse/core/build.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail::tuning {

using std::int64_t;

// Memory

inline constexpr int64_t cache_line = 64;
/// What the first-level cache is taken to hold.
inline constexpr int64_t first_cache_bytes = 32768;
/// What a core's own caches are taken to hold. Lookups in a smaller table gain nothing from being prefetched.
inline constexpr int64_t private_cache_bytes = int64_t{1} << 20;
/// Updates of single elements overlap their own cache misses well enough until the destination outgrows this.
inline constexpr int64_t shared_cache_bytes = 8 * private_cache_bytes;
/// So do updates of rows up to this long.
inline constexpr int64_t longest_overlapping_row_bytes = 2 * cache_line;
/// The first-level cache of Intel's servers can wait for 16 lines at most. Only AMD has SSE4A.
#if defined(__AVX512F__) && !defined(__SSE4A__)
inline constexpr bool waits_for_few_lines = true;
#else
inline constexpr bool waits_for_few_lines = false;
#endif
/// AMD's processors with AVX-512 can wait for the most.
#if defined(__AVX512F__) && defined(__SSE4A__)
inline constexpr bool waits_for_many_lines = true;
#else
inline constexpr bool waits_for_many_lines = false;
#endif
inline constexpr bool has_avx512 = waits_for_few_lines || waits_for_many_lines;
/// Without AVX-512, stored rows of any length are added sooner with no prefetches, if the last cache has their places.
inline constexpr bool prefetches_cached_rows = has_avx512;
/// The level of cache that prefetches fill. Zen 4, which lacks Zen 5's VP2INTERSECT, waits for those lines only in its
/// second level: asking the first for them makes lookups in main memory up to twice as slow.
#ifdef __AVX512VP2INTERSECT__
inline constexpr int prefetch_level = 1;
#else
inline constexpr int prefetch_level = waits_for_many_lines ? 2 : 1;
#endif
/// The first level is full of the present strip, so what the next one reads stops at the second.
inline constexpr int next_strip_level = 2;
/// Single words have a line each, so on Intel's servers too their prefetches stop at the second level.
inline constexpr int word_prefetch_level = waits_for_few_lines ? 2 : prefetch_level;
/// How many rows ahead of the current one memory is requested: enough to cover the latency of main memory.
inline constexpr int64_t prefetch_distance = 12;
/// The same for single elements, each of which takes less time than a row.
inline constexpr int64_t element_prefetch_distance = 48;
/// And for single words that are only copied, which takes less time still.
inline constexpr int64_t word_prefetch_distance = 96;
/// Those are prefetched if this many of their positions span the second figure.
inline constexpr int64_t sampled_positions = 8, least_scattered_bytes = 4 * private_cache_bytes;
/// One pick from each of many rows this far apart has a line to itself, whatever its position, and the hardware does
/// not follow those. Without AVX-512, they are prefetched the second figure of rows ahead.
inline constexpr int64_t far_row_bytes = has_avx512 ? INT64_MAX : 16 * cache_line;
inline constexpr int64_t far_row_distance = 24;
/// With AVX-512, updates of single elements past the cache also ask for the next strip's keys and values. Other
/// processors have fewer instructions in flight, and lose more by those than they gain.
inline constexpr bool prefetches_next_updates = has_avx512;
/// A thread asks for the places of this many updates while it picks out its own: at least the first few, which have no
/// update before them to do it.
inline constexpr std::size_t prefetched_while_picked = prefetches_next_updates ? element_prefetch_distance : SIZE_MAX;
/// The hardware stops following an index while the memory is busy with rows, so it is requested this many entries
/// ahead.
inline constexpr int64_t index_lead = 128, indices_in_a_line = cache_line / 8;
/// A loop that reads in order, but in short steps, asks for the elements this far on.
inline constexpr int64_t sequential_prefetch_distance = 512;
/// One that reads a narrow row at a time asks this far on.
inline constexpr int64_t narrow_ahead_bytes = 2048;

/// A store that straddles two lines is slow unless both have arrived, so the destination is requested this far on.
/// Fewer of AVX2's stores do, and there asking costs more than it saves.
#ifdef __AVX512F__
inline constexpr int64_t stored_ahead_bytes = 8 * cache_line;
#else
inline constexpr int64_t stored_ahead_bytes = 0;
#endif

/// Between the first two distances, the distance for rows of this size keeps about as many lines on their way.
constexpr int64_t rows_ahead(int64_t row_bytes) {
    constexpr int64_t lines = has_avx512 ? 96 : 64;
    return std::clamp(lines * cache_line / std::max<int64_t>(row_bytes, 1), prefetch_distance,
                      element_prefetch_distance);
}
/// The last cache answers sooner than memory. Asking it further ahead than this makes narrow rows a tenth slower.
inline constexpr int64_t most_cached_rows_ahead = 24;
/// Only the start of a longer row is requested. The hardware follows the rest by itself.
inline constexpr int64_t longest_prefetch_bytes = 20 * cache_line;
/// Zen 2 gets a tile's row from main memory sooner if only its first line is requested, when the row has this size and
/// its table the second. AMD's later processors have VAES.
#if defined(__SSE4A__) && defined(__AVX2__) && !defined(__VAES__)
inline constexpr int64_t shortest_followed_row_bytes = 4 * cache_line;
#else
inline constexpr int64_t shortest_followed_row_bytes = INT64_MAX;
#endif
inline constexpr int64_t least_followed_table_bytes = 8 * shared_cache_bytes;
/// Whether one instruction permutes two registers together.
#ifdef __AVX512F__
inline constexpr bool permutes_two_registers = true;
#else
inline constexpr bool permutes_two_registers = false;
#endif
/// The lookups of a row longer than this overlap each other without being prefetched one by one.
inline constexpr int64_t few_lookups = 4;
/// A row that is read in no order is fetched whole, beforehand, if at least one element in this many will be read...
inline constexpr int64_t sparsest_whole_fetch = 8;
/// ...and it has no more elements than this.
inline constexpr int64_t longest_whole_fetch = 8192;
/// A longer row is swept in a few lines at a time, one step for this many lookups. A burst would mostly be dropped.
inline constexpr int64_t sweep_piece = 64;
/// The row in use and the one being swept in must both stay cached.
inline constexpr int64_t longest_sweep_bytes = private_cache_bytes / 8;
/// A panel's width is a multiple of the first, so that it uses whole cache lines, up to the second.
inline constexpr int64_t narrowest_panel = 16, widest_panel = 64;
/// Ordinary stores into a line that is being streamed are slow, so a streamed row with a scalar tail must be this long.
inline constexpr int64_t shortest_ragged_stream_bytes = 64 * cache_line;
/// Any other needs this length. From it on, any row is worth cutting where its first whole line starts.
inline constexpr int64_t shortest_aligned_stream_bytes = 16 * cache_line;
/// A line that is left half streamed costs as much as twenty whole ones, so a stretch between gaps must be this long.
inline constexpr int64_t shortest_lone_stream_bytes = 256 * cache_line;
/// A core of Intel's Skylake and Cascade Lake servers streams more slowly than it stores, so there it pays only when
/// several share the memory. Only those have CLWB and AVX-512 without VBMI.
#if defined(__AVX512F__) && defined(__CLWB__) && !defined(__AVX512VBMI__)
inline constexpr int fewest_streaming_threads = 2;
#else
inline constexpr int fewest_streaming_threads = 1;
#endif

// Threads

/// The least work, in plain elements, for which waking a thread pays.
inline constexpr int64_t task_work = int64_t{1} << 14;
/// A loop is cut into about half this many tasks, and never more: enough to even out the threads' shares.
inline constexpr int64_t max_tasks = 128;
/// Tasks that cut a row cut it at multiples of this, to keep batches and cache lines whole.
inline constexpr int64_t task_alignment = 64;
/// An update in place backs up its destination, and does not scan its index, if that has this many times the bytes.
inline constexpr int64_t index_bytes_for_a_backup = 6;
/// One that can save a piece at a time takes pieces of the first size, which stay cached until they are updated. It
/// saves no more than the second. glibc maps a block of 32 MiB afresh each time, and its page faults cost more than a
/// scan.
inline constexpr int64_t saved_piece_bytes = 65536, largest_rolling_backup_bytes = 31 * private_cache_bytes;
/// A scan of a stored index is so quick that it needs this many entries to be worth a second thread.
inline constexpr int64_t least_threaded_scan = 4 * task_work;
/// How many plain elements one transcendental or user's function is worth.
inline constexpr int64_t costly_work = 4;

// Functions

/// A whole exponent up to this size is multiplied out. Few results of a larger one are finite.
inline constexpr int largest_multiplied_exponent = 64;

// Strips

/// The points of a strip: enough to pay for starting each instruction, and few enough that the operands of one stay in
/// the first-level cache. There are fewer if its buffers would need more of the stack than the second figure.
inline constexpr int64_t strip_points = 2048, strip_stack_bytes = 98304;
/// Strips that are quickly done, such as those of bytes, are up to this many times as long.
inline constexpr int64_t longest_strip_factor = 4;
/// A strip is cut at multiples of this, which is a whole number of batches.
inline constexpr int64_t strip_alignment = 16;
/// Rows with gaps between them are computed on where they lie if they are this long, and else copied together first.
inline constexpr int64_t shortest_lent_row = 96;
/// One that is to be written between gaps has a strip to itself if it is this long.
inline constexpr int64_t shortest_lone_row = 480;
/// Costly work stops after this many elements to prefetch its operand, this far ahead: past a pass's present block.
inline constexpr int64_t costly_piece = 128, streamed_ahead_bytes = 131072;
/// Indices of one or two bytes are checked this many at a time. The lanes are combined after each piece, which costs
/// more than reading a short one.
inline constexpr int64_t narrow_index_piece = 256;
/// Working out a permutation of words pays from this many runs on, and one of bytes from the second figure.
inline constexpr int64_t fewest_permuted_runs = 32, fewest_permuted_byte_runs = 256;
/// From this many copies of a run on, it is quicker to double those that there are than to write each.
inline constexpr int64_t fewest_doubled_runs = 128;
/// It takes so many steps for each line that the hardware does not fetch far enough ahead by itself.
inline constexpr int64_t permuted_ahead_bytes = 4096;
/// Strips are quick to move elements that lie up to this many bytes apart. A fused loop takes operands with wider gaps
/// one element at a time, if it has no more than the second figure of nodes for each.
inline constexpr int64_t widest_permuted_step = 8;
inline constexpr int64_t nodes_for_a_spaced_operand = 5;
/// A further member of the same struct counts for only one node in this many of its bytes.
inline constexpr int64_t member_bytes_for_a_node = 2;
/// A strip that is read down its columns and written along its rows has this many columns.
inline constexpr int64_t transposed_columns = 64;
/// A lone function of operands that must be moved first is fused on rows of this many elements.
inline constexpr int64_t shortest_staged_row = 32;
/// Up to this many neighbouring members of a struct are read together.
inline constexpr int64_t most_parted_members = 16;
/// Whole structs of up to this many, with no gaps between them, are parted by permutations instead.
inline constexpr int64_t most_permuted_members = has_avx512 ? 4 : 2;
/// Up to this many parts that take turns in a result are woven into it by one loop.
inline constexpr std::size_t most_woven_parts = 16;
/// A larger weave waits on memory. It takes short strips, so that its reading and its writing overlap, and requests its
/// result that far on.
inline constexpr int64_t largest_cached_weave_bytes = 4 * private_cache_bytes;
inline constexpr int64_t uncached_weave_points = 256, woven_ahead_bytes = 2048;
/// Fused loops take rows from this size on, or with this many lookups. Strips are quicker on narrower ones.
inline constexpr int64_t narrowest_fused_row_bytes = cache_line, fewest_fused_picks = 8;
/// A series is slow to start, and cannot afford idle lanes, so its rows need this size.
inline constexpr int64_t narrowest_series_row_bytes = 2 * cache_line;
/// A fused store wastes too much of each batch on a row of this size. It does on one of twice the size too, if it has
/// more operands than the second figure, whose addresses then no longer fit in registers.
inline constexpr int64_t idle_narrow_row_bytes = 8;
inline constexpr std::size_t most_narrow_operands = 4;
/// Strips take such rows from this many elements in each plane on.
inline constexpr int64_t smallest_idle_plane = 128;
/// Narrower rows still gain from tiles: in a reduction of picks or of few terms, with this many columns and this many
/// elements for each row of results; and if picked through a sorted plan, with groups of this average length.
inline constexpr int64_t fewest_tiled_columns = 4, smallest_tiled_table = 24, shortest_tiled_group = 2;
/// A fused store whose result is converted needs rows of this many elements, and takes the second figure at a time.
inline constexpr int64_t shortest_converted_row = 48, converted_piece = 256;
/// A fused reduction also needs this many terms in all for each call of its loop.
inline constexpr int64_t fewest_fused_terms = 256;
/// A loop of this many points looks windows up by their starts, if they have the second figure of elements.
inline constexpr int64_t fewest_points_for_windows = 4096, shortest_window = 2;
/// A store leaves out rows that it would not change, if they are this long, and their planes this large.
inline constexpr int64_t shortest_kept_row_bytes = 128, smallest_kept_plane_bytes = 4096;
/// So it does with rows of this size, if the others are only copied or filled.
inline constexpr int64_t shortest_copied_row_bytes = 16;
/// Where most rows change, it looks at the mask again after this many at most.
inline constexpr int64_t most_unlisted_rows = 4096;
/// It could write this many bytes in the time that it takes to start each of the other rows.
inline constexpr int64_t bytes_to_start_a_copy = 32, bytes_to_start_a_loop = 1024, bytes_to_start_strips = 4096;
/// Under `exclude_self` and a user's reduction, slices of up to this many elements have a flag for each.
inline constexpr int64_t most_flagged_columns = 2;
/// A loop of this many points looks for picks that it can load by rows.
inline constexpr int64_t fewest_points_for_row_loads = 8192;
/// Rows go by stretches if they are this long, and so is any period of their index.
inline constexpr int64_t shortest_stretched_row = 32;
/// A list of columns goes by permutations if its length is between these, and that many rows share it. It may be
/// shorter if the rows that it picks from fit in a register.
inline constexpr int64_t shortest_stepped_list = 16, longest_stepped_list = 4096, fewest_rows_for_steps = 32;
/// A fused loop gains from picks that are staged so only if a register holds this many.
inline constexpr int64_t fewest_staged_columns = 8;
/// A permutation must take this many columns on average. Those of a sample are near if the second figure apart at most.
inline constexpr int64_t fewest_columns_in_a_step = 3, farthest_nearby_column = 3;
/// A loop of this many points, counting each of a fold's terms, pays for planning the pieces in which its picks are
/// views.
inline constexpr int64_t fewest_points_for_pieces = 2 * task_work;
/// A stored list of columns is searched for even steps if this many rows share it.
inline constexpr int64_t fewest_rows_for_a_list = 16;
/// An interior must keep this much of each counter that is cut, and one point in the second figure.
inline constexpr int64_t thinnest_interior = 16, points_for_each_of_an_interior = 4;

// Reductions

/// The terms that one floating lane sums before it is added to a double, which bounds the rounding error.
inline constexpr int64_t terms_per_lane = 32;
/// A search for the extremes of columns takes this many rows of this many columns at a time, and prefetches along each.
inline constexpr int64_t rows_searched_at_once = 8, searched_columns = 1024, searched_ahead_bytes = 512;
/// A total of a whole tensor is fused if its rows have this many batches. One call takes the second figure of points.
inline constexpr int64_t batches_for_a_fused_total = 4, fused_total_points = 4 * strip_points;
/// Stored rows of this many terms are reduced where they lie, about the second figure of terms at a time.
inline constexpr int64_t fewest_stored_terms = 64, stored_terms_in_a_call = 16 * strip_points;
/// If there are gaps between them, each takes a call, and must have this many.
inline constexpr int64_t fewest_lone_terms = 512;
/// Rows of up to this many terms are reduced by combining neighbours.
inline constexpr int64_t longest_grouped_row = 16;
/// Rows with fewer terms gain nothing from a batch of their own.
inline constexpr int64_t fewest_batched_terms = 8;
/// A fused loop takes up to this many terms one by one, or the second figure if it could not take them in batches.
inline constexpr int64_t few_terms = 8, most_narrow_terms = 2 * terms_per_lane;
/// Short rows of results are packed if there are at least this many.
inline constexpr int64_t fewest_packed_rows = 16;
/// A row of results has the gaps of its operands closed if it has at least this many terms in all.
inline constexpr int64_t smallest_spaced_table = 16;
/// `argmax` and `logsumexp` turn rows up to this long into columns.
inline constexpr int64_t longest_turned_row = 32;
/// Small tables that are totalled down their columns are requested this far ahead: past the one that is being read.
inline constexpr int64_t totalled_ahead_bytes = 8192;
/// Tables of bytes that are smaller than this are quicker parted into their rows than read one at a time.
inline constexpr int64_t smallest_extreme_table_bytes = 9;
/// A larger table is read where it lies if its rows have this many bytes. Strips take narrower rows that have no gaps
/// as one long row.
inline constexpr int64_t narrowest_totalled_row_bytes = cache_line;
/// The hardware does not follow a fused loop down more columns than this. It reads only a few rows at a time of those.
inline constexpr int64_t most_columns_read_down = 512, rows_read_side_by_side = 8;
/// The results of a reduction that are worked on at once. Their states stay in the first-level cache.
inline constexpr int64_t reduced_run = 256;
/// A table that at least this many rows of results all read may be copied, turned, if it has up to this many bytes.
inline constexpr int64_t fewest_rows_to_turn = 32, largest_turned_table = 512 << 10;
/// Lanes then lie along the results if a row of those has few terms, up to this many for each, or fills this many
/// batches.
inline constexpr int64_t terms_across_each_result = 8, batches_across_many_terms = 4;
/// Rows of results that all read one larger operand take about this much of it at a time.
inline constexpr int64_t shared_terms_bytes = private_cache_bytes / 8;
/// If each term picks from a table of its own, a round takes this much of those, and a thread keeps this much of the
/// states between rounds.
inline constexpr int64_t round_table_bytes = private_cache_bytes / 2, round_state_bytes = private_cache_bytes;
/// A reduction with few results is also cut along its terms, into parts of at least this much work.
inline constexpr int64_t reduction_part_work = 4 * task_work;

// Scatters

/// The entries that are listed at once. The list stays in the first-level cache.
inline constexpr int64_t listed_entries = 512;
/// A plan's loop asks for rows this many times further ahead than others do: its destination needs no lines of its own,
/// and its prefetches run on from one list into the next.
inline constexpr int64_t grouped_lead = waits_for_many_lines ? 2 : 1;
/// A sorted bucket asks for the place of a run this many runs ahead.
inline constexpr int64_t runs_ahead = 4;
/// Rows that take several tiles are combined about this many bytes at a time.
inline constexpr int64_t tiled_bytes = private_cache_bytes / 4;

/// A sorted plan takes this much of each row of a table at a time, if it picks each the second figure of times.
/// Narrower panels would read the index too often. The copy is then no larger than 8 bytes for each entry.
inline constexpr int64_t row_panel_bytes = 2 * cache_line, picks_of_each_for_panels = row_panel_bytes / 8;
/// Of this many positions in a row, it also needs the second figure to be distinct.
inline constexpr int64_t sampled_for_panels = 4096, fewest_distinct_for_panels = 3072;

/// Narrow groups in order are followed from this average length on. The end of a shorter one is mispredicted too often.
inline constexpr int64_t shortest_followed_group = 6;
/// Keys are marked once for all the planes that share them, if each of those has this many entries.
inline constexpr int64_t smallest_marked_plane = 64;
/// A group of integers that has this many is combined by batches.
inline constexpr int64_t fewest_batched_integers = 16;
/// With no plan, equal keys are combined in a register if the first few of a strip repeat this often on average.
inline constexpr int64_t sampled_keys = 64, shortest_held_run = 16;
/// Several columns of a column-major destination are updated at once if each reaches no more than this.
inline constexpr int64_t grouped_column_bytes = 3 * first_cache_bytes / 4;
/// Wide rows that are picked from a large table are combined in tiles from this average length of run on. Others need
/// runs of `shortest_followed_group`.
inline constexpr int64_t shortest_tiled_run = 3;
/// Fewer updates than this are not worth listing or prefetching.
inline constexpr int64_t fewest_listed_updates = 256;
/// Rows this wide are worth sharing out by ranges of the destination, though each thread then reads every key...
inline constexpr int64_t wide_row_bytes = 4 * cache_line;
/// ...if there is this much work.
inline constexpr int64_t least_ranged_work = 16 * task_work;
/// A scatter is split along an outer dimension only if that has this many positions.
inline constexpr int64_t fewest_split_positions = 4;
/// Split within its rows, each task gets this much of a row, so that it uses whole cache lines of index and source.
inline constexpr int64_t split_element_bytes = 4 * cache_line, split_row_bytes = 32 * cache_line;
/// Private copies must be filled and merged. Two pay from the first figure of updates to each of their elements, and
/// more pay from the second.
inline constexpr int64_t updates_for_two_copies = 8, updates_for_more_copies = 64;
inline constexpr int64_t max_private_copies = 64;
/// A copy that stays in a core's caches pays sooner: from this many entries for each of its lines. The second figure is
/// enough for the first `most_partitioned_parts` copies, if those spare a large machine its partition.
inline constexpr int64_t entries_for_a_copied_line = 128, fewest_entries_for_a_copied_line = 32;
/// A thread fills copies of up to this size in all, or one larger one, before they are merged.
inline constexpr int64_t copied_bytes_of_a_thread = private_cache_bytes / 4;
/// The keys of up to this many stretches of entries are surveyed, to see if each thread could keep to its own. An owner
/// needs the second figure of stretches, and each of those the third figure of elements.
inline constexpr int64_t most_surveyed_stretches = 512, fewest_stretches_of_an_owner = 4,
                         shortest_surveyed_stretch = 4096;
/// Up to this many copies, or parts of a split, are too few for a large machine, which also partitions the entries.
inline constexpr int64_t most_partitioned_parts = 16;
/// The keys that an index reaches are noted in a byte each, if there are at most this many for each of its entries.
/// That pays if an entry's elements times the threads reach the second figure, or the entries for each key do.
inline constexpr int64_t most_marks_for_an_entry = 2, least_gain_for_marks = 4;
/// A partition does about three times the work of one plain loop, and so pays from this many threads. Below that, and
/// where it cannot be used, a scatter is shared out by the second figure of ranges...
inline constexpr int64_t fewest_partitioning_threads = 4, few_ranges = 4;
/// ...or by one for this much of each row, which takes about as long to update as a key takes to read.
inline constexpr int64_t row_bytes_for_a_range = 16;
/// Each owner of wide rows is dealt up to this many ranges of them. Shorter ones would share more lines and pages.
inline constexpr int64_t ranges_of_an_owner = 64;
/// The cursors of this many buckets, and the lines that they write to, stay in the first-level cache.
inline constexpr int64_t most_buckets = 256;
/// A bucket of narrow entries first reads its whole range of a large destination, if that has no more than this much
/// for each entry. With no more than the second figure, a partition pays from two threads on.
inline constexpr int64_t most_swept_bytes_for_an_entry = 2 * cache_line, swept_bytes_for_few_threads = cache_line / 2;
/// Samples of this many entries can tell a bucket that is too full for up to the second figure of threads.
inline constexpr int64_t sampled_for_crowding = 256, most_judged_threads = 32;
/// The most that a wide entry carries of its small operands: half of a line that it would otherwise miss.
inline constexpr int64_t largest_record_bytes = cache_line / 2;
/// A bucket of up to this many keys is sorted on the stack, the second figure of entries at a time.
inline constexpr int64_t most_sorted_keys = 2048, sorted_entries = 6144;
/// A chunk gives each bucket several entries, and its scratch stays in the private caches.
inline constexpr int64_t smallest_chunk = 2048, largest_chunk = 32768;
/// Within those limits each thread has this many. More would leave each bucket only a few entries of each.
inline constexpr int64_t chunks_of_a_thread = 4;
/// The scratch that each of many threads may add, if the index is smaller than that.
inline constexpr int64_t scratch_bytes_of_a_thread = private_cache_bytes / 2;
/// The partial rows of groups that straddle two shares may take this much.
inline constexpr int64_t spill_bytes = private_cache_bytes / 8;
/// A scatter that needs a second destination touches only what its index reaches, if that is this many times smaller.
inline constexpr int64_t least_destination_for_a_partial_copy = 4;
/// A plan costs a step for each key, so it is set aside when there are more than this many keys for each entry.
inline constexpr int64_t most_keys_for_an_entry = 4;
/// A plan makes a task of each plane, which takes as long to start as this many narrow updates take by their keys. For
/// single elements under `exclude_self`, which keys must mark first, it is the second figure.
inline constexpr int64_t smallest_planned_plane = 400, smallest_excluding_plane = 32;

// Sorting and searching

/// A radix sort takes this many bits at a time, so that its cursors and the lines that they write to stay cached.
inline constexpr int widest_digit_bits = 11;
/// Each thread that shares a line has at least this much of it, to pay for its own cursors and choices.
inline constexpr int64_t sorted_task_length = 4 * task_work;
/// A line up to this long is sorted by comparing each of its keys with every other.
inline constexpr int64_t longest_ranked_line = 64;
/// From this many on, such lines are sorted side by side.
inline constexpr int64_t fewest_turned_lines = 32;
/// `topk` keeps up to this many values by insertion, and sorts the whole line for more.
inline constexpr int64_t most_inserted = 128;
/// It goes over a line up to this long once for each value that it keeps. That must be a power of two.
inline constexpr int64_t longest_line_for_rounds = 64;
inline constexpr int64_t searches_at_once = 32;
/// A register of values is compared with all of a sorted list, if that has up to this many entries for each lane.
inline constexpr int64_t scanned_for_each_lane = 8;
/// A running sum waits for each addition, so this many lines take turns.
inline constexpr std::size_t lines_summed_at_once = 4;
/// Lines up to this long overlap by themselves.
inline constexpr int64_t longest_unshared_sum = 48;
/// Up to this many lines that lie side by side keep their running sums in registers, as do small planes of lines
/// that are no longer than this.
inline constexpr int64_t widest_narrow_sum = 16;
/// With lines for fewer tasks than this, it goes by stretches of at least the second length.
inline constexpr int64_t fewest_whole_lines = 16, shortest_stretch = 256;
/// Sharing those out reads them twice, which pays if it keeps this many times the threads busy.
inline constexpr int64_t threads_for_each_line = 3;

// Programs

/// An expression with more nodes is compiled by itself when another uses it. This bounds the compile time of any loop.
inline constexpr std::size_t largest_fused_tree = 24;
/// The stores of such a formula may be spliced again if they have this many points, which pay for weighing that, and
/// no more than this many nodes in all. The result must cost at most that share of what they do.
inline constexpr int64_t fewest_spliced_points = 16384;
inline constexpr std::size_t most_spliced_nodes = 1024;
inline constexpr double most_spliced_cost = 0.9;
/// They take in a value that is broadcast along rows of up to this many. Longer ones are better left to a fused loop.
inline constexpr int64_t widest_spliced_broadcast = 8;
/// In that estimate, moving elements or a costly function counts as this many plain instructions of a strip. A fused
/// loop is the second figure of times as quick as strips, or the third on narrow rows.
inline constexpr double slow_instruction_cost = 4, fused_loop_gain = 3, narrow_loop_gain = 2;
/// The same for a cotangent. It is lower because the slope that multiplies it adds nodes of its own.
inline constexpr std::size_t largest_fused_cotangent = 10;
/// A cheap part up to this size is not stored if it is only squared, or is made of `arange`s.
inline constexpr std::size_t largest_repeated_tree = 8;
/// A single loop over at most this many elements is run on the spot, with no plan.
inline constexpr int64_t unplanned_elements = 256;
/// The costly input of a gather is stored if there are this many picks in all, and this many for each element.
inline constexpr int64_t fewest_picks_to_store = 4096, picks_of_each_to_store = 4;
/// In a loop of this many points, indices and columns that cannot be fused are stored, if each element is read this
/// often.
inline constexpr int64_t fewest_points_for_row_values = 16384, fewest_reads_of_a_row_value = 16;
/// A reshape of picked rows looks each of its own rows up, in place of a copy, if those are this long.
inline constexpr int64_t narrowest_reshaped_row_bytes = 2 * cache_line;
/// The stack space in which a plan is built. Larger plans go on in the heap.
inline constexpr std::size_t plan_stack_bytes = 32768;
/// A temporary up to this size is kept whole, in the plan's own space: blocks of it would save nothing.
inline constexpr int64_t small_temporary_bytes = 4096;
/// Loops that share a pass take turns on blocks of about this many elements, which stay in the private caches.
inline constexpr int64_t block_elements = int64_t{1} << 15;
/// The blocks of a pass go on the stack up to this size. They are made that small unless they would be under...
inline constexpr int64_t block_stack_bytes = 131072;
/// ...this many elements, where the cost of starting each loop would show.
inline constexpr int64_t fewest_block_elements = 512;
/// The rows of a pass are cut finer, along further counters, while one has more elements than this.
inline constexpr int64_t longest_pass_row = block_elements / 8;
/// A pass needs this many rows to share between threads, each with no more than this much of its temporaries.
inline constexpr int64_t fewest_pass_rows = 8, largest_pass_row_bytes = private_cache_bytes / 4;
/// The most loops in one pass. It also keeps planning linear in the length of a chain.
inline constexpr std::size_t max_pass_loops = 32;
/// A pass that reads near what it writes does so a block late, if it has this many blocks. With fewer, that saves
/// little beside a temporary.
inline constexpr int64_t fewest_lagging_blocks = 8;
/// Threads hold several blocks of a pass that scatters, so it has this many, if each is still worth half a task.
inline constexpr int64_t fewest_scattered_blocks = 64;
/// A wave has a block for each thread, if that leaves this many waves. It is up to twice as long, which evens out the
/// threads' shares, if that leaves the second figure.
inline constexpr int64_t fewest_waves = 4, most_waves_to_lengthen = 32;
/// One owner keeps up with fewer threads than this, unless rows are wide or miss the cache. Sorting would only add
/// work.
inline constexpr int64_t fewest_narrow_owners = 8;
/// Keys are dealt to their owners in ranges of this many bytes, so that few cache lines have two.
inline constexpr int64_t dealt_bytes = 16 * cache_line;
/// Each owner needs this much of the destination. More owners than the second figure would get too little of each
/// block.
inline constexpr int64_t least_owned_bytes = 2 * dealt_bytes, most_owners = 16;

// The machine's own processors and caches

/// How many processors it has, or any number if that cannot be found.
inline int processors() {
#ifdef _SC_NPROCESSORS_ONLN
    if (const auto count = sysconf(_SC_NPROCESSORS_ONLN); count > 0) return static_cast<int>(count);
#endif
    return INT32_MAX;
}

/// The size of the last cache, or a large one's if it cannot be found.
inline int64_t last_cache_bytes() {
    static const int64_t bytes = [] {
#ifdef _SC_LEVEL3_CACHE_SIZE
        if (const int64_t size = sysconf(_SC_LEVEL3_CACHE_SIZE); size > 0) return size;
#endif
        return 32 * private_cache_bytes;
    }();
    return bytes;
}

/// Results this large are written past the cache, where they would only push out their own inputs. A cache that is
/// larger than the upper limit allows for is shared with many other cores.
inline int64_t streaming_bytes() {
    return std::clamp(last_cache_bytes() / 2, 4 * private_cache_bytes, 16 * private_cache_bytes);
}

/// What one core can use of the last cache. Each group of AMD's cores has its own, and glibc may add them all up.
inline int64_t reachable_cache_bytes() {
#ifdef __SSE4A__
    return std::min(last_cache_bytes(), 32 * private_cache_bytes);
#else
    return last_cache_bytes();
#endif
}

/// A table up to this size stays in the last cache, beside an index and a result that pass through.
inline int64_t kept_table_bytes() { return reachable_cache_bytes() / 2; }

/// Wide rows are grouped by destination, even for one thread, if that is too large to stay cached beside the source.
inline int64_t least_grouped_bytes() { return std::max(shared_cache_bytes, last_cache_bytes() / 4); }

}  // namespace gf::inline GATHERFUSE_BUILD::detail::tuning
