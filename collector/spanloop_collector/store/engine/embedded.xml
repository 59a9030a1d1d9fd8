<!-- The embedded engine's configuration. Given none, it reads any config.xml in the working directory. -->
<clickhouse>
  <!-- The defaults are for a server that has the machine to itself. -->
  <mark_cache_size>67108864</mark_cache_size>
  <index_mark_cache_size>16777216</index_mark_cache_size>
  <text_index_tokens_cache_size>16777216</text_index_tokens_cache_size>
  <text_index_header_cache_size>33554432</text_index_header_cache_size>
  <text_index_postings_cache_size>16777216</text_index_postings_cache_size>
  <merges_mutations_memory_usage_soft_limit>268435456</merges_mutations_memory_usage_soft_limit>
  <!-- Merges take the time that ingest and queries leave. -->
  <os_threads_nice_value_merge_mutate>15</os_threads_nice_value_merge_mutate>
  <merge_tree>
    <auto_statistics_types></auto_statistics_types>
    <text_index_max_memory_usage_before_flush>67108864</text_index_max_memory_usage_before_flush>
  </merge_tree>
</clickhouse>
