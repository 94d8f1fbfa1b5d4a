; How a GPU's driver calls Python. After an exception, these leave it set and give false or null.

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyNumber_Long(ptr)
declare void @Py_DecRef(ptr)
declare void @box_release(ptr, ptr)

@formats = private constant [4 x i8] c"LLL\00"

; Calls the function with the first %count of the three numbers.
define internal ptr @call_with(ptr %function, i64 %count, i64 %a, i64 %b, i64 %c) {
  %skipped = sub i64 3, %count
  %format = getelementptr i8, ptr @formats, i64 %skipped
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr %format, i64 %a, i64 %b, i64 %c)
  ret ptr %result
}

define i1 @call_python(ptr %function, i64 %count, i64 %a, i64 %b, i64 %c) {
  %state = call i32 @PyGILState_Ensure()
  %result = call ptr @call_with(ptr %function, i64 %count, i64 %a, i64 %b, i64 %c)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %state)
  %worked = icmp ne ptr %result, null
  ret i1 %worked
}

; Makes an empty box own `allocate(bytes)`, and puts that memory's address in its plain word.
define i1 @box_fill(ptr %box, ptr %allocate, i64 %bytes) {
entry:
  %state = call i32 @PyGILState_Ensure()
  %memory = call ptr @call_with(ptr %allocate, i64 1, i64 %bytes, i64 0, i64 0)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %done, label %own
own:
  %object_at = getelementptr i64, ptr %box, i64 7
  store ptr %memory, ptr %object_at
  %number = call ptr @PyNumber_Long(ptr %memory)
  %unknown = icmp eq ptr %number, null
  br i1 %unknown, label %done, label %note
note:
  %address = call i64 @PyLong_AsLongLong(ptr %number)
  call void @Py_DecRef(ptr %number)
  %word_at = getelementptr i64, ptr %box, i64 4
  store i64 %address, ptr %word_at
  br label %done
done:
  %worked = phi i1 [false, %entry], [false, %own], [true, %note]
  call void @PyGILState_Release(i32 %state)
  ret i1 %worked
}

; The address of a box's data, or 0 for no box.
define i64 @box_address(ptr %box) {
entry:
  %absent = icmp eq ptr %box, null
  br i1 %absent, label %none, label %read
read:
  %word_at = getelementptr i64, ptr %box, i64 4
  %address = load i64, ptr %word_at
  ret i64 %address
none:
  ret i64 0
}

; Has %play, if there is one, run the queue's segments, and releases their boxes. %counts are the lengths of its parts.
define i1 @flush(ptr %play, ptr %heap, ptr %counts, ptr %header, ptr %key, ptr %boxes) {
entry:
  %key_words_at = getelementptr i64, ptr %counts, i64 1
  %key_words = load i64, ptr %key_words_at
  %held_at = getelementptr i64, ptr %counts, i64 2
  %held = load i64, ptr %held_at
  store <3 x i64> zeroinitializer, ptr %counts, align 8
  %has_work = icmp ne i64 %key_words, 0
  %has_player = icmp ne ptr %play, null
  %plays = and i1 %has_work, %has_player
  br i1 %plays, label %run, label %played
run:
  %header_address = ptrtoint ptr %header to i64
  %key_address = ptrtoint ptr %key to i64
  %key_bytes = shl i64 %key_words, 3
  %ran = call i1 @call_python(ptr %play, i64 3, i64 %header_address, i64 %key_address, i64 %key_bytes)
  br label %played
played:
  %worked = phi i1 [true, %entry], [%ran, %run]
  br label %test
test:
  %at = phi i64 [0, %played], [%next, %release]
  %more = icmp ult i64 %at, %held
  br i1 %more, label %release, label %done
release:
  %box_at = getelementptr ptr, ptr %boxes, i64 %at
  %box = load ptr, ptr %box_at
  call void @box_release(ptr %heap, ptr %box)
  %next = add i64 %at, 1
  br label %test
done:
  ret i1 %worked
}
