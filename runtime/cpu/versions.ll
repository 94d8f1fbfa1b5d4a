; Version numbers of dicts: see versions.py.

@dict_changes = global i64 0

; A dict watcher.
define i32 @count_dict_change(i32 %event, ptr %dict, ptr %key, ptr %value) {
  atomicrmw add ptr @dict_changes, i64 1 monotonic
  ret i32 0
}

; A builtin. Its `self` is a `bytes` of addresses, the last of which is null.
define ptr @sum_of_words(ptr %self, ptr %arguments, i64 %count) {
entry:
  %addresses = getelementptr i8, ptr %self, i64 $bytes_offset
  br label %next
next:
  %place = phi ptr [%addresses, %entry], [%following, %add]
  %sum = phi i64 [0, %entry], [%larger, %add]
  %address = load ptr, ptr %place
  %is_last = icmp eq ptr %address, null
  br i1 %is_last, label %done, label %add
add:
  %word = load i64, ptr %address
  %larger = add i64 %sum, %word
  %following = getelementptr ptr, ptr %place, i64 1
  br label %next
done:
  %result = call ptr @PyLong_FromLongLong(i64 %sum)
  ret ptr %result
}
