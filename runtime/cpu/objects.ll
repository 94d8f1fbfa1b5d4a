; Builtins that go through many Python objects in one call: see objects.py.

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyErr_NoMemory()
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare i64 @PyObject_Size(ptr)
declare i32 @PySequence_Contains(ptr, ptr)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare i32 @PyDict_Next(ptr, ptr, ptr, ptr)
declare i64 @llvm.ctlz.i64(i64, i1)

define internal i64 @word(ptr %words, i64 %at) alwaysinline {
  %place = getelementptr i64, ptr %words, i64 %at
  %word = load i64, ptr %place
  ret i64 %word
}

define internal ptr @pointer(ptr %words, i64 %at) alwaysinline {
  %place = getelementptr ptr, ptr %words, i64 %at
  %pointer = load ptr, ptr %place
  ret ptr %pointer
}

; An operand is an object's address, or twice a place among the variables plus 1.
define internal ptr @operand(ptr %words, i64 %at, ptr %variables) alwaysinline {
entry:
  %word = call i64 @word(ptr %words, i64 %at)
  %is_variable = trunc i64 %word to i1
  br i1 %is_variable, label %variable, label %constant
variable:
  %place = lshr i64 %word, 1
  %value = call ptr @pointer(ptr %variables, i64 %place)
  ret ptr %value
constant:
  %object = inttoptr i64 %word to ptr
  ret ptr %object
}

; The object itself if %outer is null. Otherwise a new reference to `object.outer.inner`, or null for an error.
define internal ptr @follow(ptr %object, ptr %outer, ptr %inner) alwaysinline {
entry:
  %no_outer = icmp eq ptr %outer, null
  br i1 %no_outer, label %done, label %first
first:
  %holder = call ptr @PyObject_GetAttr(ptr %object, ptr %outer)
  %no_inner = icmp eq ptr %inner, null
  %no_holder = icmp eq ptr %holder, null
  %ends = or i1 %no_inner, %no_holder
  br i1 %ends, label %done, label %second
second:
  %member = call ptr @PyObject_GetAttr(ptr %holder, ptr %inner)
  call void @Py_DecRef(ptr %holder)
  br label %done
done:
  %found = phi ptr [%object, %entry], [%holder, %first], [%member, %second]
  ret ptr %found
}

; Gives up what `follow` has given.
define internal void @let_go(ptr %found, ptr %outer) alwaysinline {
entry:
  %is_borrowed = icmp eq ptr %outer, null
  br i1 %is_borrowed, label %done, label %release
release:
  call void @Py_DecRef(ptr %found)
  br label %done
done:
  ret void
}

; Whether this is a plain array of this form: the class of arrays, a dtype, the rank, and the sizes.
; A null dtype stands for any, and a rank of -1 for any shape.
define internal i1 @has_form(ptr %array, ptr %form) {
entry:
  %class = call i64 @word(ptr %array, i64 $class)
  %wanted_class = call i64 @word(ptr %form, i64 0)
  %is_array = icmp eq i64 %class, %wanted_class
  br i1 %is_array, label %dtype, label %no
dtype:
  %own_dtype = call i64 @word(ptr %array, i64 $dtype)
  %wanted_dtype = call i64 @word(ptr %form, i64 1)
  %any_dtype = icmp eq i64 %wanted_dtype, 0
  %same_dtype = icmp eq i64 %own_dtype, %wanted_dtype
  %dtype_fits = or i1 %any_dtype, %same_dtype
  br i1 %dtype_fits, label %shape, label %no
shape:
  %rank = call i64 @word(ptr %form, i64 2)
  %any_shape = icmp slt i64 %rank, 0
  br i1 %any_shape, label %yes, label %ranks
ranks:
  %rank_at = getelementptr i64, ptr %array, i64 $rank
  %narrow = load i32, ptr %rank_at
  %own_rank = sext i32 %narrow to i64
  %sizes = call ptr @pointer(ptr %array, i64 $sizes)
  %wanted_sizes = getelementptr i64, ptr %form, i64 3
  %same_rank = icmp eq i64 %own_rank, %rank
  br i1 %same_rank, label %test, label %no
test:
  %axis = phi i64 [0, %ranks], [%next, %compare]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %compare, label %yes
compare:
  %size = call i64 @word(ptr %sizes, i64 %axis)
  %wanted_size = call i64 @word(ptr %wanted_sizes, i64 %axis)
  %next = add i64 %axis, 1
  %same_size = icmp eq i64 %size, %wanted_size
  br i1 %same_size, label %test, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether this is a plain dict with these very keys. %wanted is the class of dicts, the keys, and a null.
define internal i1 @has_keys(ptr %dict, ptr %wanted) {
entry:
  %position = alloca i64
  %key_at = alloca ptr
  store i64 0, ptr %position
  %class = call i64 @word(ptr %dict, i64 $class)
  %wanted_class = call i64 @word(ptr %wanted, i64 0)
  %is_dict = icmp eq i64 %class, %wanted_class
  br i1 %is_dict, label %look, label %no
look:
  %at = phi i64 [1, %entry], [%next, %compare]
  %wanted_key = call ptr @pointer(ptr %wanted, i64 %at)
  %found = call i32 @PyDict_Next(ptr %dict, ptr %position, ptr %key_at, ptr null)
  %more = icmp ne i32 %found, 0
  br i1 %more, label %compare, label %ended
compare:
  %key = load ptr, ptr %key_at
  %next = add i64 %at, 1
  %same = icmp eq ptr %key, %wanted_key
  br i1 %same, label %look, label %no
ended:
  %all = icmp eq ptr %wanted_key, null
  ret i1 %all
no:
  ret i1 false
}

; 1 if no two of the operands, or of their attributes, are one object other than %exempt; else 0; -1 for an error.
; %group is the attribute's name or null, the exempt object or null, the count, and the operands.
define internal i64 @are_distinct(ptr %group, ptr %variables) {
entry:
  %name = call ptr @pointer(ptr %group, i64 0)
  %exempt = call ptr @pointer(ptr %group, i64 1)
  %count = call i64 @word(ptr %group, i64 2)
  %operands = getelementptr i64, ptr %group, i64 3
  %twice = shl i64 %count, 1
  %odd = or i64 %twice, 1
  %shift = call i64 @llvm.ctlz.i64(i64 %odd, i1 true)
  %mask = lshr i64 -1, %shift
  %room = add i64 %mask, 1
  %seen = call ptr @calloc(i64 %room, i64 8)
  %is_full = icmp eq ptr %seen, null
  br i1 %is_full, label %exhausted, label %test
exhausted:
  call ptr @PyErr_NoMemory()
  ret i64 -1
test:
  %at = phi i64 [0, %entry], [%next, %read], [%next, %enter]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %fetch, label %done
fetch:
  %next = add i64 %at, 1
  %holder = call ptr @operand(ptr %operands, i64 %at, ptr %variables)
  %object = call ptr @follow(ptr %holder, ptr %name, ptr null)
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %done, label %read
read:
  call void @let_go(ptr %object, ptr %name)
  %address = ptrtoint ptr %object to i64
  %mixed = mul i64 %address, -7046029254386353131
  %home = lshr i64 %mixed, %shift
  %is_exempt = icmp eq ptr %object, %exempt
  br i1 %is_exempt, label %test, label %probe
probe:
  %place = phi i64 [%home, %read], [%wrapped, %occupied]
  %slot = getelementptr ptr, ptr %seen, i64 %place
  %other = load ptr, ptr %slot
  %is_free = icmp eq ptr %other, null
  br i1 %is_free, label %enter, label %occupied
occupied:
  %onward = add i64 %place, 1
  %wrapped = and i64 %onward, %mask
  %is_same = icmp eq ptr %other, %object
  br i1 %is_same, label %done, label %probe
enter:
  store ptr %object, ptr %slot
  br label %test
done:
  %verdict = phi i64 [1, %test], [-1, %fetch], [0, %occupied]
  call void @free(ptr %seen)
  ret i64 %verdict
}

; advance(steps, variables, first) -> the first step from there on that it cannot settle.
; A step is six words: its kind, an operand, two names of attributes or nulls, and two words for its kind.
define ptr @advance(ptr %self, ptr %arguments, i64 %count) {
entry:
  %bytes = call ptr @pointer(ptr %arguments, i64 0)
  %steps = getelementptr i8, ptr %bytes, i64 $bytes_offset
  %list = call ptr @pointer(ptr %arguments, i64 1)
  %variables = call ptr @pointer(ptr %list, i64 $items)
  %start = call ptr @pointer(ptr %arguments, i64 2)
  %first = call i64 @PyLong_AsLongLong(ptr %start)
  br label %fetch
fetch:
  %at = phi i64 [%first, %entry], [%next, %release]
  %next = add i64 %at, 1
  %step = getelementptr [6 x i64], ptr %steps, i64 %at
  %kind = call i64 @word(ptr %step, i64 0)
  %root = call ptr @operand(ptr %step, i64 1, ptr %variables)
  %outer = call ptr @pointer(ptr %step, i64 2)
  %inner = call ptr @pointer(ptr %step, i64 3)
  %detail = call ptr @pointer(ptr %step, i64 5)
  %number = ptrtoint ptr %detail to i64
  %other = call ptr @operand(ptr %step, i64 4, ptr %variables)
  %subject = call ptr @follow(ptr %root, ptr %outer, ptr %inner)
  %is_missing = icmp eq ptr %subject, null
  br i1 %is_missing, label %raise, label %dispatch
dispatch:
  switch i64 %kind, label %release [
    i64 $BIND, label %bind
    i64 $BIND_ITEM, label %item
    i64 $IS, label %is
    i64 $IS_NOT, label %is_not
    i64 $HAS_CLASS, label %class
    i64 $HAS_LENGTH, label %length
    i64 $LACKS, label %lacks
    i64 $HAS_FORM, label %form
    i64 $HAS_KEYS, label %keys
    i64 $DISTINCT, label %distinct
  ]
bind:
  call void @Py_IncRef(ptr %subject)
  br label %store
item:
  %found = call ptr @PyObject_GetItem(ptr %subject, ptr %other)
  %not_found = icmp eq ptr %found, null
  br i1 %not_found, label %fail, label %store
store:
  %value = phi ptr [%subject, %bind], [%found, %item]
  call i32 @PyList_SetItem(ptr %list, i64 %number, ptr %value)
  br label %release
is:
  %is_first = icmp eq ptr %subject, %other
  %is_second = icmp eq ptr %subject, %detail
  %is_either = or i1 %is_first, %is_second
  br label %release
is_not:
  %differs = icmp ne ptr %subject, %other
  br label %release
class:
  %own_class = call ptr @pointer(ptr %subject, i64 $class)
  %same_class = icmp eq ptr %own_class, %other
  br label %release
length:
  %own_length = call i64 @PyObject_Size(ptr %subject)
  %same_length = icmp eq i64 %own_length, %number
  %no_length = icmp slt i64 %own_length, 0
  br i1 %no_length, label %fail, label %release
lacks:
  %contains = call i32 @PySequence_Contains(ptr %subject, ptr %other)
  %is_absent = icmp eq i32 %contains, 0
  %no_answer = icmp slt i32 %contains, 0
  br i1 %no_answer, label %fail, label %release
form:
  %same_form = call i1 @has_form(ptr %subject, ptr %detail)
  br label %release
keys:
  %same_keys = call i1 @has_keys(ptr %subject, ptr %detail)
  br label %release
distinct:
  %verdict = call i64 @are_distinct(ptr %detail, ptr %variables)
  %all_differ = icmp sgt i64 %verdict, 0
  %no_verdict = icmp slt i64 %verdict, 0
  br i1 %no_verdict, label %fail, label %release
release:
  %passed = phi i1 [false, %dispatch], [true, %store], [%is_either, %is], [%differs, %is_not], [%same_class, %class],
    [%same_length, %length], [%is_absent, %lacks], [%same_form, %form], [%same_keys, %keys], [%all_differ, %distinct]
  call void @let_go(ptr %subject, ptr %outer)
  br i1 %passed, label %fetch, label %stop
stop:
  %result = call ptr @PyLong_FromLongLong(i64 %at)
  ret ptr %result
fail:
  call void @let_go(ptr %subject, ptr %outer)
  br label %raise
raise:
  ret ptr null
}

; scatter(parts, arrays, first, block) -> the first array from there on that it has not filled.
; A part is three words: the address of a form, an offset in the block, and a count of bytes. A null ends them.
define ptr @scatter(ptr %self, ptr %arguments, i64 %count) {
entry:
  %bytes = call ptr @pointer(ptr %arguments, i64 0)
  %parts = getelementptr i8, ptr %bytes, i64 $bytes_offset
  %list = call ptr @pointer(ptr %arguments, i64 1)
  %arrays = call ptr @pointer(ptr %list, i64 $items)
  %start = call ptr @pointer(ptr %arguments, i64 2)
  %first = call i64 @PyLong_AsLongLong(ptr %start)
  %block = call ptr @pointer(ptr %arguments, i64 3)
  %source = call ptr @pointer(ptr %block, i64 $data)
  br label %fetch
fetch:
  %at = phi i64 [%first, %entry], [%next, %copy]
  %part = getelementptr [3 x i64], ptr %parts, i64 %at
  %form = call ptr @pointer(ptr %part, i64 0)
  %is_end = icmp eq ptr %form, null
  br i1 %is_end, label %stop, label %compare
compare:
  %array = call ptr @pointer(ptr %arrays, i64 %at)
  %fits = call i1 @has_form(ptr %array, ptr %form)
  br i1 %fits, label %flags, label %stop
flags:
  %flags_at = getelementptr i64, ptr %array, i64 $flags
  %own_flags = load i32, ptr %flags_at
  %met = and i32 %own_flags, $dense_and_writable
  %suits = icmp eq i32 %met, $dense_and_writable
  br i1 %suits, label %copy, label %stop
copy:
  %offset = call i64 @word(ptr %part, i64 1)
  %size = call i64 @word(ptr %part, i64 2)
  %from = getelementptr i8, ptr %source, i64 %offset
  %to = call ptr @pointer(ptr %array, i64 $data)
  call ptr @memcpy(ptr %to, ptr %from, i64 %size)
  %next = add i64 %at, 1
  br label %fetch
stop:
  %result = call ptr @PyLong_FromLongLong(i64 %at)
  ret ptr %result
}
